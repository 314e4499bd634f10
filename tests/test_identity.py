"""A function's digest changes with whatever it depends on, and with nothing else."""

import os
import subprocess
import sys

import pytest

from nnsight_trials.identity import changed_parts, code_digest, code_parts

SOURCE = """
import dataclasses, functools, math, re, threading
import numpy as np
SCALE, UNUSED = 2.0, 1
WORDS, TABLE, PATTERN, LOCK = {"ocean", "sand", "salt"}, np.arange(5000), re.compile("a+"), threading.Lock()

@functools.cache
def inner(x):
    return inner(x - 1) + 3 if x else 0

def helper(x, shift=4):
    return [inner(x) + shift + TABLE[i] for i in range(2)]

@dataclasses.dataclass
class Gain:
    size: float
    def __call__(self, x):
        return x * self.size + 5
    @property
    def half(self):
        return self.size / 2

GAIN, BOUND = Gain(6.0), functools.partial(helper, shift=7)

def make(offset):
    def f(x, power=8):
        "Says what it does."
        try:
            x = math.floor(x)
        except ValueError:
            pass
        if x in {"p", "q", "r"} or x in WORDS or PATTERN.match(x) or LOCK:
            return round(x, ndigits=1)
        return GAIN(x) * SCALE ** power + offset + BOUND(x)
    return f
f = make(9)
"""


def defined(source, file="<cell 1>"):
    scope = {"__name__": "__main__"}
    exec(compile(source, file, "exec"), scope)
    return scope["f"]


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("2.0, 1", "2.5, 1", "the value of SCALE"),
        ("make(9)", "make(10)", "the value of offset"),
        ("power=8", "power=1", "its defaults"),
        ("+ offset", "- offset", "its code"),
        ("ndigits", "number", "its code"),
        ("math.floor", "math.ceil", "its code"),
        ("+ 3", "+ 2", "the code of inner"),
        ("shift=4", "shift=0", "the defaults of helper"),
        ("shift=7", "shift=0", "the value of BOUND"),
        ("Gain(6.0)", "Gain(6.5)", "the value of GAIN"),
        ("+ 5", "+ 6", "the code of __call__"),
        ("/ 2", "/ 3", "the code of half"),
        ('"salt"', '"salty"', "the value of WORDS"),
        ("a+", "a*", "the value of PATTERN"),
        ("np.arange(5000)", "np.arange(5000) + (np.arange(5000) == 2500)", "the value of TABLE"),
    ],
)
def test_a_change_is_seen_and_named(old, new, named):
    assert changed_parts(code_parts(defined(SOURCE)), code_parts(defined(SOURCE.replace(old, new)))) == [named]


def test_comments_places_and_unused_values_do_not_count():
    edited = "\n\n# A note.\n" + SOURCE.replace("Says what", "Tells what").replace("2.0, 1", "2.0, 2")
    edited = edited.replace("        try:", "        # Why.\n\n        try:")
    assert code_digest(defined(edited, "/elsewhere/task.py")) == code_digest(defined(SOURCE))


def test_an_import_may_stand_in_another_cell():
    scope = {"__name__": "__main__"}
    exec("import math", scope)
    exec("f = lambda x: math.floor(x)", scope)
    assert code_digest(scope["f"]) == code_digest(defined("import math\nf = lambda x: math.floor(x)"))


def test_another_process_agrees():
    script = f"{SOURCE}\nfrom nnsight_trials.identity import code_digest\nprint(code_digest(f))"
    said = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"}, text=True)
    assert said.strip() == code_digest(defined(SOURCE))


@pytest.mark.parametrize("source", ["import own\nf = lambda: own.gain()", "def f():\n from own import gain\n gain()"])
def test_a_module_of_ones_own_is_followed(source, tmp_path, monkeypatch):
    found = []
    for number, (size, other) in enumerate([(1, 1), (1, 2), (2, 2)]):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "own.py").write_text(f"SIZE, OTHER = {size}, {other}\ndef gain(): return SIZE")
        monkeypatch.syspath_prepend(tmp_path / str(number))
        found.append(code_parts(defined(source)))
        del sys.modules["own"]
    assert found[0] == found[1]
    assert changed_parts(found[1], found[2]) == ["the value of SIZE"]


def test_tensors_and_modules_count_by_content():
    source = """
import torch
torch.manual_seed(0)
V, PROBE = torch.ones(3000, dtype=torch.bfloat16), torch.nn.Linear(4, 4)
V[1500] = 1
PROBE.bias.data[2] = 0
@torch.no_grad()
def f(x):
    return PROBE(x) + V * torch.tensor(3)
"""
    first = code_digest(defined(source))
    assert code_digest(defined(source)) == first
    for old, new in [("] = 1", "] = 2"), ("] = 0", "] = 1"), ("tensor(3)", "tensor(4)")]:
        assert code_digest(defined(source.replace(old, new))) != first
