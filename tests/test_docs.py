"""The manual's examples run, its commands parse and its links lead somewhere."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
import typer

import nnsight_trials as nt
from nnsight_trials.cli.commands import app
from nnsight_trials.settings import COMMANDS, SIX_TASKS, Sweep, reading, settle

pytestmark = pytest.mark.usefixtures("undrawn")

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHELLS = ("bash", "sh")
SUBCOMMANDS = typer.main.get_command(app).commands
FAMILIES = {"gemma-2": "gemma2", "gemma-4": "gemma4"}  # other models are Llamas
LAYER, MOST = 1, {"groups": 2, "sample": 2, "max_new_tokens": 3}
RUN = ["README.md", *(f"docs/{name}.md" for name in ("tutorial", "how-to", "notebook", "own-parts", "own-tasks"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def commands(script):
    """The arguments of each `nnsight-trials` line of a shell script."""
    lines = re.sub(r"\$\w+", "0", script.replace("\\\n", " ")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.strip().startswith("nnsight-trials ")]


@pytest.fixture
def shrink(monkeypatch, tmp_path, family, small):
    """Settings are checked as the docs give them, and then made tiny and local. Call it on a block before it runs."""
    checked = reading.checked

    def stand_in(model):
        """A folder with the name of a Hub id is taken in its place."""
        if isinstance(model, str) and not Path(model).exists():
            shutil.copytree(family(next((FAMILIES[key] for key in FAMILIES if key in model), "llama")), model)

    def swapped(kind, settings):
        asked = dict(checked(kind, settings))
        for model in asked.get("models") or [asked.get("model")]:
            stand_in(model)
        new = {key: min(asked[key], most) for key, most in MOST.items() if asked.get(key)}
        new |= {key: [LAYER] for key in ("layers", "read_layers") if asked.get(key)}
        new |= {key: LAYER for key in ("layer", "ablate_layer") if asked.get(key)}
        new |= {"strengths": asked["strengths"][:2]} if asked.get("strengths") else {}
        new |= {"remote": False} if asked["remote"] else {}
        lists = {key: small[key] for key in ("concepts", "baseline") if kind is Sweep}
        return checked(kind, lists | settings | new)

    def block(code):
        for model in re.findall(r'Model\("(.+?)"', code):
            stand_in(model)
        return re.sub(r"(nnsight-trials show .*--layer) \d+", rf"\1 {LAYER}", code)

    monkeypatch.setattr(reading, "checked", swapped)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    return block


@pytest.mark.parametrize("page", RUN)
@pytest.mark.slow
def test_a_pages_examples_run(page, shrink, cli, tmp_path):
    names, ran = {"__name__": "__main__"}, 0
    for number, (language, block) in enumerate(FENCE.findall(text_of(page))):
        code = shrink(block)
        if language == "python":
            script = tmp_path / f"block_{number}.py"  # nnsight reads a trace's source from its file
            script.write_text(code, encoding="utf-8")
            exec(compile(code, script, "exec"), names)
            ran += 1
        for words in commands(code) if language in SHELLS else ():
            # Reports are the slow part, so only the tutorial writes those that end a command.
            quick = page != "docs/tutorial.md" and "--no-report" in flags_of(words[0])
            status, _, messages = cli(*words, *["--no-report"] * quick)
            assert status == 0, f"{shlex.join(words)}\n{messages}"
            ran += 1
        for saved in re.findall(r'\.save\("(.+?)"\)', code):
            assert (tmp_path / saved).stat().st_size
    assert ran


def flags_of(command):
    return {flag for parameter in SUBCOMMANDS[command].params for flag in parameter.opts} | {"--help"}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_commands_are_valid(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = text_of(page)
    for name, *words in commands("\n".join(code for language, code in FENCE.findall(text) if language in SHELLS)):
        given = SUBCOMMANDS[name].make_context(name, words).params
        config = given.get("config")  # one that is not an example is the reader's own
        if (kind := COMMANDS.get(name)) and (not config or str(config).startswith("examples/")):
            settings = {key: value for key, value in given.items() if key in (*kind.model_fields, "preset") and value}
            settle(kind, config, settings)
    # In a sentence, a command may be incomplete.
    for name, rest in re.findall(r"`nnsight-trials ([a-z]+)([^`]*)`", FENCE.sub("", text)):
        assert set(re.findall(r"--[\w-]+", rest)) <= flags_of(name)


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", FENCE.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_resolve(page):
    assert list(broken_links(ROOT / page)) == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Is `it` real?\n[a](#is-it-real) [b](page.md#is-it) [c\nd](gone.md) [e](https://example.org)")
    assert list(broken_links(page)) == ["page.md#is-it", "gone.md"]


def test_the_tutorial_shows_the_file_that_it_runs():
    [shown] = [code for language, code in FENCE.findall(text_of("docs/tutorial.md")) if language == "toml"]
    assert tomllib.loads(shown) == tomllib.loads(text_of("examples/first.toml"))


@pytest.mark.parametrize("name", ["llama", "gemma2", "gemma4"])
def test_the_papers_grid_is_planned_and_runs_on_its_families(name, family, small, no_weights):
    settings = {"preset": "paper", "model": family(name), "concepts": small["concepts"], "baseline": small["baseline"]}
    records = nt.run(**settings, layers=[0], strengths=[6], groups=1, max_new_tokens=2)
    assert set(records.task) == set(SIX_TASKS)
    assert set(records.control) == set(settle(Sweep, None, {"preset": "paper"}).controls)
    assert records.reachable.all()

    no_weights()
    [plan] = nt.dry_run(**settings).itertuples()
    assert plan.trials == len(records) * len(plan.layers) * 4 * 25
