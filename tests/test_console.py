"""Messages, warnings and progress."""

import traceback

import nbclient
import nbformat

from nnsight_trials import console
from nnsight_trials.errors import brief

CELL = """
from nnsight_trials.console import notice, progress
with progress("<b>sweep</b>", 1000) as advance:
    notice("[red]Half[/red] way.")
    for _ in range(1000):
        advance(1)
"""


def test_brief_keeps_the_cause():
    assert (
        brief(RuntimeError("Errors in loading:\n\tsize mismatch for a.")) == "Errors in loading: size mismatch for a."
    )
    try:
        raise ValueError("Bad shapes:\n  3 and 4")
    except ValueError:
        assert brief(traceback.format_exc()) == "ValueError: Bad shapes: 3 and 4"
    assert brief(KeyError()) == "KeyError" and len(brief("word\n" * 1000)) == 401


def test_warnings_of_a_kind_are_printed_once_with_a_count(capsys, monkeypatch):
    monkeypatch.setattr(console, "said", set())
    console.warn()
    for _ in range(2):
        console.warn(*(f"{number}.pt is odd." for number in range(320)))
    assert capsys.readouterr().err == "Warning: 0.pt is odd. (and 319 more like it)\n"


def test_a_notebook_gets_one_bar_and_plain_notices():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    bar, said = nbclient.execute(notebook).cells[0].outputs
    assert bar.data["text/html"].startswith('&lt;b&gt;sweep&lt;/b&gt; <progress value="1000" max="1000">')
    assert said.text == "[red]Half[/red] way.\n"
