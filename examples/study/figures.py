"""Draw the charts of docs/results.md from the small tables beside this file. No model is needed.

python examples/study/figures.py        # from tables/
python examples/study/figures.py runs   # first refresh tables/ from the study's run folders
"""

import sys
from pathlib import Path

import altair as alt
import pandas as pd

import nnsight_trials as nt

HERE = Path(__file__).parent
FIGURES = HERE.parent.parent / "docs" / "figures"
RUNS = {"where": "where/*", "operations": "operations", "wordings": "wordings"}
COLUMNS = ["subject", "wording", "operation", "control", "layer", "strength", "groups", "accuracy", "choice_mass",
           "shift", "shift_low", "shift_high"]  # fmt: skip
BLUE, ORANGE, GREEN = "#0072b2", "#e69f00", "#009e73"


def refresh(runs):
    for name, pattern in RUNS.items():
        folders = [folder for folder in sorted(runs.glob(pattern)) if (folder / "manifest.json").is_file()]
        nt.analysis.cells(nt.load(*folders))[COLUMNS].round(4).to_csv(HERE / "tables" / f"{name}.csv", index=False)


def shifts(table, across, title, colour=BLUE):
    """Each row's shift with its 95% interval, over a line at no effect."""
    base = alt.Chart(table).encode(x=across)
    y = alt.Y("shift:Q", title="shift towards the injected sentence (nats)", scale=alt.Scale(domain=[-0.08, 0.12]))
    zero = alt.Chart().mark_rule(strokeDash=[4, 3], color="#666").encode(y=alt.datum(0))
    bars = base.mark_rule(color=colour, strokeWidth=2, clip=True).encode(y="shift_low:Q", y2="shift_high:Q")
    points = base.mark_point(color=colour, filled=True, size=70, opacity=1).encode(y=y)
    return (points + bars + zero).properties(width=210, height=220, title=alt.Title(title, fontSize=12))


def main():
    if sys.argv[1:]:
        refresh(Path(sys.argv[1]))
    where, operations, wordings = (pd.read_csv(HERE / "tables" / f"{name}.csv") for name in RUNS)
    level = alt.Axis(labelAngle=0)
    layer = alt.X("layer:O", axis=level)
    by_model = {name.split("/")[1]: rows for name, rows in where.groupby("subject")}
    kinds = operations.assign(edit=operations.control.where(operations.operation == "add", operations.operation))
    edit = alt.X("edit:N", axis=level, title=None, sort=["concept", "random", "noise", "dropout"])
    wording = alt.X("wording:N", axis=level, title=None, sort=["original", "prefilled", "explained", "irrelevant"])
    matched = shifts(kinds, edit, "Layer 8, at matched KL", GREEN)
    headline = alt.Title(
        "The model is wrong four times in five, but its scores point to the injected sentence",
        subtitle="SmolLM2-360M-Instruct on localise, with 95% intervals. Noise does it as well as a concept.",
        anchor="start",
    )
    charts = {
        "where": alt.hconcat(*(shifts(rows, layer, name) for name, rows in by_model.items())),
        "operations": matched | shifts(wordings, wording, "Layer 8, by wording", ORANGE),
        "headline": (shifts(by_model["SmolLM2-360M-Instruct"], layer, "A concept, by layer") | matched).properties(
            title=headline
        ),
    }
    for name, chart in charts.items():
        chart.configure(background="white").configure_view(stroke=None).save(FIGURES / f"{name}.svg")


if __name__ == "__main__":
    main()
