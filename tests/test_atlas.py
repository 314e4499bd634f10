"""The atlas of a real run, in headless Chromium with no network."""

import csv
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import SMOL

import nnsight_trials as nt
from nnsight_trials.tasks.registry import BUILT_IN

HOSTILE = ["</script><script>window.hacked=1</script>", '=HYPERLINK("x")', "<img src=x onerror=window.hacked=1>"]


def spoken(group):
    [concept] = group.concepts(1)
    yield nt.Trial(f"🙂 Say {nt.span('s', concept)}\x1b[2J", [nt.Injection(concept, "s")], concept)


ECHO = nt.Task(
    "echo",
    spoken,
    0.5,
    grade=lambda _, expected, __: nt.Grade(expected, False, True, "wrong-concept"),
    max_new_tokens=2,
)


@pytest.fixture(scope="module")
def report(small, tmp_path_factory):
    root = tmp_path_factory.mktemp("atlas")
    (root / "words.txt").write_text("\n".join(HOSTILE))
    grid = small | {"task": ["localise", "detect"], "controls": ["concept", "text"], "strengths": [2, 8]}
    nt.run(**grid | {"model": SMOL, "layers": [25, 29]}, out=root / "real")
    nt.run(
        **grid | {"task": [ECHO, BUILT_IN["localise"]], "concepts": root / "words.txt", "groups": 3}, out=root / "tiny"
    )
    return nt.report(root / "real", root / "tiny", out=root / "report").parent


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def page(browser, report):
    page, complaints = browser.new_context(offline=True).new_page(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or complaints.append(request.url))
    page.goto((report / "index.html").as_uri())
    yield page
    assert complaints == [] and page.evaluate("window.hacked") is None


def test_charts_draw_and_selectors_and_drill_down_work(page):
    panels = page.locator("#heatmaps svg")
    expect(panels).to_have_count(4)
    expect(page.locator(".chart svg.marks")).to_have_count(page.locator(".chart").count())
    page.select_option("#model", SMOL)
    page.select_option("#task", "localise")
    expect(panels).to_have_count(1)
    figures = panels.locator(".role-mark.mark-text text")
    expect(figures).to_have_text(["×", "×", "20", "20"])
    page.select_option("#metric", "worst_position")
    expect(figures).to_have_text(["×", "×", "0", "0"])
    cell = panels.locator(".role-mark.mark-rect path").last
    cell.hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text("ci_low")
    cell.click()
    expect(page.locator("#trials article mark")).to_have_count(5)
    assert (
        f"3. {page.locator('#trials mark').nth(2).inner_text().strip()}"
        in page.locator("#trials pre").nth(2).inner_text()
    )
    page.select_option("#control", "text")
    expect(figures).to_have_text(["0"] * 4)


def test_hostile_text_stays_text_in_the_page(page):
    page.select_option("#task", "echo")
    page.locator("#heatmaps .role-mark.mark-rect path").first.click()
    assert {text.strip() for text in page.locator("#trials mark").all_inner_texts()} == set(HOSTILE)
    assert set(HOSTILE) <= set(page.locator("td").all_inner_texts())


def test_hostile_text_stays_text_in_files_and_terminals(report, cli):
    with (report / "tables/wrong_guesses.csv").open() as file:
        assert {row["guess"] for row in csv.DictReader(file)} == {HOSTILE[0], "'" + HOSTILE[1], HOSTILE[2]}
    assert "<" not in (report / "tables/wrong_guesses.md").read_text()
    assert r"\ensuremath{<}script" in (report / "tables/wrong_guesses.tex").read_text()
    shown = cli("show", report.parent / "tiny", "--sample", 100)[1]
    assert "\x1b[2J" not in shown and r"\x1b[2J" in shown


def test_the_page_opens_with_findings_and_warnings_and_charts_are_saved(report):
    text = (report / "index.html").read_text()
    for said in (
        "too small to find any effect",
        "under half of its probability",
        "fails the text control",
        "one and the same answer",
        "We ran",
    ):
        assert said in text
    for suffix, start in (("svg", b"<svg"), ("png", b"\x89PNG"), ("pdf", b"%PDF")):
        assert (report / f"charts/heatmap_concept.{suffix}").read_bytes().startswith(start)
