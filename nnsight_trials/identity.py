"""What a user's function depends on, as digests that stay the same until its behaviour may have changed.

Code is read from the loaded function, never from its file, which may have been edited since or may not exist.
So the digests hold within one minor version of Python.
"""

import bisect
import copyreg
import dis
import functools
import hashlib
import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .storage import digest

# Libraries even when they are installed from a checkout.
LIBRARIES = {"nnsight_trials", "nnsight", "torch", "transformers", "peft"}
# These depend on the layout of the source, or on whether an import stood in the same cell.
FILLER = {"NOP", "EXTENDED_ARG", "PUSH_NULL"}
JUMPS = {*dis.hasjrel, *dis.hasjabs}


def code_parts(function: object) -> dict[str, str]:
    """A digest for each thing that `function` depends on, under a name such as "the value of SCALE"."""
    walk = _Walk(function)
    walk.parts["its kind or arguments"] = walk.value(function)
    return walk.parts


def code_digest(function: object) -> str:
    return digest(code_parts(function))


def changed_parts(before: dict[str, str], now: dict[str, str]) -> list[str]:
    """What differs between two results of `code_parts`. What came or went is only the result of such a change."""
    changed = [name for name in now if before.get(name, now[name]) != now[name]]
    return changed or sorted(before.keys() ^ now.keys())


class _Walk:
    def __init__(self, root: object) -> None:
        self.root = root
        self.parts: dict[str, str] = {}
        self.seen: dict[int, tuple[object, str]] = {}  # holds each value, so that its id is not used again

    def note(self, name: str, found: str) -> str:
        """Two things of one name are numbered."""
        label, number = name, 1
        while self.parts.setdefault(label, found) != found:
            number += 1
            label = f"{name} ({number})"
        return label

    def value(self, value: Any) -> str:
        if value is None or value is ... or type(value) in (bool, int, float, complex, str):
            return digest(repr(value))
        if id(value) not in self.seen:
            self.seen[id(value)] = value, "itself"
            self.seen[id(value)] = value, digest(*self.contents(value))
        return self.seen[id(value)][1]

    def contents(self, value: Any) -> list[Any]:
        kind, torch = type(value), sys.modules.get("torch")
        if kind in (bytes, bytearray):
            return [bytes(value)]
        if kind in (list, tuple):
            return [kind.__name__, *map(self.value, value)]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self.value, value))]
        if kind is dict:
            return ["dict", *((self.value(key), self.value(item)) for key, item in value.items())]
        if kind is CodeType:
            return self.code(value)
        if kind is FunctionType:
            return self.function(value)
        if kind is MethodType:
            return [self.value(value.__func__), self.value(value.__self__)]
        if kind is property:
            return [self.value((value.fget, value.fset))]
        if issubclass(kind, type):
            return self.members(value)
        if issubclass(kind, ModuleType):
            return ["module", value.__name__ if _installed(value.__name__) else ""]
        if issubclass(kind, Path) and value.is_file():
            with value.open("rb") as file:
                return [hashlib.file_digest(file, "sha256").digest()]
        if torch and issubclass(kind, torch.Tensor) and not value.is_meta:
            flat = value.detach().cpu().resolve_conj().to_dense().contiguous().flatten()
            return [str(value.dtype), list(value.shape), hashlib.sha256(flat.view(torch.uint8).numpy()).digest()]
        if issubclass(kind, np.ndarray):
            return [
                str(value.dtype),
                value.shape,
                self.value(value.tolist()) if value.dtype.hasobject else value.tobytes(),
            ]
        if kind in (staticmethod, classmethod) or kind.__name__ == "_lru_cache_wrapper":
            return [self.value(value.__wrapped__)]
        return [self.value(kind), *self.state(value)]

    def state(self, value: Any) -> list[Any]:
        """What `copy` would carry over. A lock or an open file has nothing of the kind, and counts by its type."""
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return [self.value(getattr(value, "__dict__", None))]
        if isinstance(reduced, str):
            return [reduced]
        return [self.value(list(part) if place > 2 and part else part) for place, part in enumerate(reduced[:5])]

    def members(self, kind: type) -> list[Any]:
        if _installed(kind.__module__):
            return [kind.__module__.partition(".")[0], kind.__qualname__]
        for name, member in list(vars(kind).items()):
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
                held = member.func if isinstance(member, functools.cached_property) else member
                self.note(f"the value of {kind.__name__}.{name}", self.value(held))
        return [kind.__name__, *map(self.value, kind.__bases__)]

    def function(self, function: FunctionType) -> list[Any]:
        code, module = function.__code__, function.__globals__.get("__name__", "")
        package, held = module.partition(".")[0], dict(_closure(function))
        # A task that comes in an installed package is its author's own code, as far as its module goes.
        home = module == getattr(self.root, "__module__", None) and package not in LIBRARIES
        if _installed(module) and not home:
            return [package, code.co_qualname, self.value(held)]
        whose = "its {}" if function is self.root else f"the {{}} of {code.co_name}"
        label = self.note(whose.format("code"), self.value(code))
        defaults = self.note(whose.format("defaults"), self.value((function.__defaults__, function.__kwdefaults__)))
        steps = [step for inner in _nested(code) for step in dis.get_instructions(inner)]
        read = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        held |= {name: function.__globals__[name] for name in read if name in function.__globals__}
        held |= dict(_imported(steps, function.__globals__.get("__package__"))) | vars(function)
        names = sorted({name for inner in _nested(code) for name in inner.co_names})
        return [label, defaults, *self.named(held, names, set())]

    def named(self, held: dict[str, Any], names: list[str], entered: set[str]) -> Iterator[str]:
        """Of a module of the user's own, only what the function names counts."""
        for name, value in held.items():
            if name in ("__file__", "__name__"):
                continue
            yield self.note(f"the value of {name}", self.value(value))
            if type(value) is ModuleType and not _installed(value.__name__) and value.__name__ not in entered:
                used = {f"{name}.{key}": vars(value)[key] for key in names if key in vars(value)}
                yield from self.named(used, names, entered | {value.__name__})

    def code(self, code: CodeType) -> list[Any]:
        bytecode = dis.Bytecode(code)
        steps = [step for step in bytecode if step.opname not in FILLER]
        place = functools.partial(bisect.bisect_left, [step.offset for step in steps])

        def argument(step: dis.Instruction, following: dis.Instruction) -> Any:
            if following.argval in ("__firstlineno__", "__doc__"):
                return None
            if step.opcode in dis.hasconst:
                return self.value(code.co_consts[step.arg or 0])
            return place(step.argval) if step.opcode in JUMPS else repr(step.argval)

        return [
            code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
            [[place(at) for at in entry[:3]] for entry in bytecode.exception_entries],  # type: ignore[attr-defined]
            [
                (step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument(step, following))
                for step, following in zip(steps, [*steps[1:], steps[0]], strict=True)
            ],
        ]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:
            continue  # not assigned yet


def _imported(steps: list[dis.Instruction], package: str | None) -> Iterator[tuple[str, ModuleType]]:
    """The user's own modules that a function imports in its body."""
    steps = [step for step in steps if step.opname not in FILLER]
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            try:
                name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                if not _installed(name):
                    yield name, importlib.import_module(name)
            except ImportError:
                continue  # the function will say so, if it gets that far


def _installed(module: str) -> bool:
    package = module.partition(".")[0]
    if package in ("", "__main__") or package in LIBRARIES:
        return package in LIBRARIES
    loaded = sys.modules.get(package)
    spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(package)
    if spec is None:
        return False
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or []), ""))
    in_python = spec.origin in ("built-in", "frozen") or place.is_relative_to(sysconfig.get_path("stdlib"))
    return in_python or bool({"site-packages", "dist-packages"} & set(place.parts))
