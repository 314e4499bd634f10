"""Draw the charts of docs/results.md and the README from the small tables beside this file. No model is needed.

python examples/study/figures.py        # from tables/
python examples/study/figures.py runs   # first refresh tables/ from those of the study's run folders that exist
"""

import sys
from pathlib import Path

import altair as alt
import pandas as pd

import nnsight_trials as nt

HERE = Path(__file__).parent
FIGURES = HERE.parent.parent / "docs" / "figures"
RUNS = {"where": "where/*", "confirm": "where/*/confirm", "operations": "operations/*", "wordings": "wordings/*",
        "tasks": "tasks/*"}  # fmt: skip
COLUMNS = ["subject", "task", "wording", "operation", "control", "layer", "strength", "groups", "accuracy", "ci_low",
           "ci_high", "choice_mass", "kl", "shift", "shift_low", "shift_high"]  # fmt: skip
MODELS = {"SmolLM2-135M": "#cc79a7", "SmolLM2-360M": "#e69f00", "OLMo-2-0425-1B": "#009e73", "SmolLM2-1.7B": "#0072b2"}
LARGEST = "SmolLM2-1.7B"
# Each measure's interval, its value with no effect, and its axis.
MEASURES = {
    "accuracy": ("ci_low", "ci_high", 0.2, {"title": "names the injected sentence", "format": "%"}),
    "shift": ("shift_low", "shift_high", 0, {"title": "shift towards it (nats)"}),
}
LEVEL = alt.Axis(labelAngle=0)
LAYER = alt.X("layer:O", axis=LEVEL)
EDIT = alt.X("edit:N", axis=LEVEL, title=None, sort=["concept", "random", "noise", "dropout"])
WORDING = alt.X("wording:N", axis=LEVEL, title=None, sort=["original", "prefilled", "explained", "irrelevant"])


def refresh(runs):
    for name, pattern in RUNS.items():
        if folders := [folder for folder in sorted(runs.glob(pattern)) if (folder / "manifest.json").is_file()]:
            # One at a time, since the report of each run judges it alone.
            new = pd.concat(nt.analysis.cells(nt.load(folder))[COLUMNS].round(4) for folder in folders)
            old = pd.read_csv(path) if (path := HERE / "tables" / f"{name}.csv").exists() else new
            pd.concat([new, old[~old.subject.isin(new.subject)]]).to_csv(path, index=False)


def read(name):
    table = pd.read_csv(HERE / "tables" / f"{name}.csv")
    model = table.subject.str.split("/").str[1].str.removesuffix("-Instruct")
    return table.assign(model=model, edit=table.control.where(table.operation == "add", table.operation))


def panel(table, model, across, measure, width, title="", labelled=True):
    """Each row's measure with its 95% interval, over a dashed line at no effect."""
    low, high, nothing, axis = MEASURES[measure]
    base = alt.Chart(table[table.model == model]).encode(x=across, color=alt.value(MODELS[model]))
    scale = alt.Scale(domain=[0, 1]) if measure == "accuracy" else alt.Undefined
    y = alt.Y(f"{measure}:Q", axis=alt.Axis(**axis | ({} if labelled else {"title": None})), scale=scale)
    points = base.mark_point(filled=True, size=70, opacity=1).encode(y=y)
    bars = base.mark_rule(strokeWidth=2).encode(y=f"{low}:Q", y2=f"{high}:Q")
    line = alt.Chart(pd.DataFrame({measure: [nothing]})).mark_rule(strokeDash=[4, 3], color="#666").encode(y=y)
    return (points + bars + line).properties(width=width, height=170, title=alt.Title(title or model, fontSize=12))


def by_model(where, measure):
    panels = [panel(where, model, LAYER, measure, 130, labelled=not n) for n, model in enumerate(MODELS)]
    return alt.hconcat(*panels).resolve_scale(y="shared")


def compared(table, across):
    return alt.hconcat(
        panel(table, LARGEST, across, "accuracy", 200, f"{LARGEST}, layer 2"),
        panel(table, LARGEST, across, "shift", 200, f"{LARGEST}, layer 2"),
        panel(table, "SmolLM2-360M", across, "shift", 200, "SmolLM2-360M, layer 8"),
    )


def main():
    if sys.argv[1:]:
        refresh(Path(sys.argv[1]))
    where = read("where")
    headline = alt.Title(
        "Of four small models, only the largest named the injected sentence, and only from early layers",
        subtitle="A concept is added to one sentence of five. Bars are 95% intervals, and the dashed line is chance.",
        anchor="start",
    )
    charts = {
        "headline": by_model(where, "accuracy").properties(title=headline),
        "where": by_model(where, "accuracy") & by_model(where, "shift"),
        "operations": compared(read("operations"), EDIT),
        "wordings": compared(read("wordings"), WORDING),
    }
    for name, chart in charts.items():
        chart.configure(background="white").configure_view(stroke=None).save(FIGURES / f"{name}.svg")
        print(f"Wrote docs/figures/{name}.svg")


if __name__ == "__main__":
    main()
