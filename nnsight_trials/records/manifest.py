"""Reading a manifest, and describing settings in one."""

import dataclasses
from collections.abc import Iterable, Sized
from pathlib import Path
from typing import Any

from ..errors import TrialsError
from ..settings import Setup
from ..settings.fields import about
from ..storage import check_format, read_json
from .migration import with_later_keys
from .schema import FORMAT

MANIFEST = "manifest.json"


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / MANIFEST)
    if not isinstance(manifest, dict) or "claims" not in manifest:
        raise TrialsError(f"{folder / MANIFEST} was not written by nnsight-trials. Choose another folder.")
    check_format(manifest.get("format"), FORMAT, folder)
    try:
        for run in runs_of(manifest):
            with_later_keys(run)
    except KeyError as error:
        raise TrialsError(f"{folder / MANIFEST} lacks {error}. Restore a copy, or choose another folder.") from None
    return manifest


def runs_of(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """An export carries the manifest of each run in it."""
    return manifest.get("runs", [manifest])


def described(config: Setup) -> dict[str, Any]:
    """The settings as plain data. A Python value that stands for a file is only sketched: claims hold its hash."""

    def plain(key: str) -> Any:
        value, note = getattr(config, key), about(type(config), key)
        if isinstance(value, list) and (note.repeats or note.path == "never"):
            return [_sketch(item) for item in value]
        return _sketch(value)

    return {key: plain(key) for key in type(config).model_fields}


def _sketch(value: Any) -> Any:
    """Never a `repr`, which can be huge, or hold a path or a key."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Path):
        return str(value)
    kind = type(value).__name__
    name = getattr(value, "name", None) if dataclasses.is_dataclass(value) else None
    if isinstance(name, str):
        return f"<{kind} {name}>"
    if kind == "function":
        return f"<function {value.__name__.strip('<>')}>"
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return f"<{kind} of shape {'x'.join(map(str, shape))}>"
    return f"<{kind} of {len(value)}>" if isinstance(value, Sized) and not callable(value) else f"<{kind}>"


def is_sketch(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")


def distinct(named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Each value once. Different values of one name are numbered, as in "name #2"."""
    found: dict[str, Any] = {}
    for name, value in named:
        label, number = name, 1
        # Compared as text, in which NaN equals itself.
        while repr(found.setdefault(label, value)) != repr(value):
            number += 1
            label = f"{name} #{number}"
    return found
