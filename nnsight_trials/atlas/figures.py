"""Every chart of a report, from its tables."""

from collections.abc import Iterator
from typing import Any

import altair as alt
import pandas as pd

from ..analysis import charts, study_charts
from ..analysis.frame import SETTING, TASK
from ..analysis.style import ACCURACY_AXIS, short
from .tables import Tables

# Past this a picture is unreadable, and the page's own heatmaps serve instead.
MAX_HEATMAP_CELLS = 3000
MAX_ANSWERS = 10
Named = Iterator[tuple[str, Any]]


def all_figures(tables: Tables) -> dict[str, Any]:
    return dict([*heatmaps(tables), *sweep_figures(tables), *protocol_figures(tables), *training_figures(tables)])


def heatmaps(tables: Tables) -> Named:
    cells = tables.get("cells", pd.DataFrame(columns=["control"]))
    for control, rows in cells.groupby("control"):
        if len(rows.drop_duplicates(SETTING)) > 1 and len(rows) <= MAX_HEATMAP_CELLS:
            yield f"heatmap_{control}", charts.heatmap(cells, control=str(control))
            if control == "concept":
                yield "heatmap_worst_position", charts.heatmap(cells, "worst_position")


def sweep_figures(tables: Tables) -> Named:
    if "calibration" in tables:
        yield "calibration", study_charts.calibration_chart(tables["calibration"])
    if "profile" in tables and tables["profile"].task.nunique() > 1:
        yield "profile", charts.profile_chart(tables["profile"])
        yield "profile_thresholded", charts.profile_chart(tables["profile"], thresholded=True)
    if "best_cells" not in tables:
        return
    best = tables["best_cells"].query("control == 'concept'")[[*TASK, *SETTING]]
    positions = tables["positions"].query("control == 'concept'").merge(best)
    if len(positions := positions[positions.groupby(TASK).position.transform("size") > 1]):
        yield "positions", charts.position_chart(positions)
    if "control_differences" in tables and len(differences := tables["control_differences"].merge(best)):
        yield "control_differences", charts.difference_chart(differences)
    for name, column, title in (
        ("answer_distribution", "answer", "Answers given"),
        ("outcomes", "outcome", "Generated replies"),
    ):
        if name in tables and len(shares := pooled_shares(tables[name], column)):
            yield name, charts.share_chart(shares, column, title)


def pooled_shares(table: pd.DataFrame, column: str) -> pd.DataFrame:
    table = table[table.control == "concept"]
    table = table[table.groupby("task")[column].transform("nunique") <= MAX_ANSWERS]
    side = table.injected.map({True: ", injected", False: ", clean"}) if "injected" in table else ""
    counts = (
        table.assign(bar=short(table.subject) + side).groupby([*TASK, "bar", column], as_index=False)["count"].sum()
    )
    return counts.assign(share=counts["count"] / counts.groupby(["task", "bar"])["count"].transform("sum"))


def protocol_figures(tables: Tables) -> Named:
    if "protocol" in tables:
        yield "protocol", study_charts.verdict_chart(tables["protocol"])
    if "yes_no_settings" in tables:
        rises = tables["yes_no_settings"].dropna(subset="corrected")
        titles = ("Checks 1 and 2: the rise in yes, beyond that on factual questions", "corrected rise in log-odds")
        yield (
            "yes_no_settings",
            study_charts.by_layer_chart(rises, "corrected", "control", "question", titles, axis=alt.Axis(tickCount=5)),
        )
    if "naming_settings" in tables:
        titles = ("Check 3: naming the concept under three prompts, by vector recipe", "ranked first")
        yield (
            "naming_settings",
            study_charts.by_layer_chart(
                tables["naming_settings"], "accuracy", "variant", "recipe", titles, **ACCURACY_AXIS
            ),
        )
    if "free_text_settings" in tables:
        titles = ("Influence without report: the concept in free text", "replies that mention it")
        yield (
            "free_text_settings",
            study_charts.by_layer_chart(
                tables["free_text_settings"], "rate", "variant", "recipe", titles, **ACCURACY_AXIS
            ),
        )


def training_figures(tables: Tables) -> Named:
    if "training_losses" in tables:
        yield ("training", study_charts.training_chart(tables["training_losses"], tables["training_validations"]))
    transfer = tables.get("transfer")
    if transfer is None or len(transfer.drop_duplicates(["model", *SETTING])) > transfer.model.nunique():
        return  # these charts are for one setting per model
    if (transfer.trained_task == transfer.task).any():
        yield "trained_task", study_charts.trained_task_chart(tables["cells"])
    if (transfer.control == "concept").any():
        yield "transfer", study_charts.transfer_heatmap(transfer)
        yield "transfer_worst_position", study_charts.transfer_heatmap(transfer, worst_position=True)
    if transfer.control.nunique() > 1:
        yield "transfer_geometry", study_charts.geometry_chart(transfer)
