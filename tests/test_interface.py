"""The public functions: typed, documented, and quick to say that there is nothing to do."""

import inspect
import subprocess
import sys
from importlib.metadata import requires

import generated
import pytest
from packaging.requirements import Requirement
from support import flags

import nnsight_trials as nt


def test_the_stub_and_the_table_of_settings_are_current():
    assert generated.STUB.read_text() == generated.stub(), "run `make generated`"
    assert generated.PAGE.read_text() == generated.page(), "run `make generated`"


@pytest.mark.parametrize("name", [name for name in nt.__all__ if inspect.isfunction(getattr(nt, name))])
def test_a_public_function_has_real_keywords_and_a_docstring(name):
    function = getattr(nt, name)
    assert function.__doc__
    assert all(one.kind is not one.VAR_KEYWORD for one in inspect.signature(function).parameters.values())


def test_a_finished_sweep_imports_no_torch_until_something_changes(small, tmp_path, cli):
    concepts = tmp_path / "concepts.txt"
    concepts.write_text("apple\nmango\n")
    words = ["run", *flags(small | {"concepts": concepts}), "--out", str(tmp_path / "run"), "--no-report"]
    assert cli(*words)[0] == 0
    script = "import sys; sys.modules['torch'] = None; from nnsight_trials.cli import main; main()"
    again = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert again.returncode == 0 and "every trial is already stored" in again.stderr

    [shard] = (tmp_path / "run" / "records").iterdir()
    shard.unlink()
    assert cli(*words)[0] == 0 and len(nt.load(tmp_path / "run")) == 10
    concepts.write_text("apple\nlemon\n")
    assert "different concept bank" in cli(*words)[2]


@pytest.mark.parametrize(("name", "broken"), [("gguf", "0.10.0"), ("openai", "1.50.0"), ("accelerate", "1.0.0")])
def test_releases_that_fail_are_ruled_out(name, broken):
    wanted = map(Requirement, requires("nnsight-trials"))
    assert broken not in next(one for one in wanted if one.name == name).specifier
