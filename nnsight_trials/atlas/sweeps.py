"""The sections that any sweep gets."""

from typing import Any

import pandas as pd

from ..analysis import charts
from ..analysis.frame import SETTING, TASK
from ..analysis.style import short
from ..records.load import unfinished
from .findings import findings
from .section import Section, Stored, Table
from .tables import Tables, sweep_tables
from .warnings import warnings

# Past this a picture is unreadable, and the page's own heatmaps serve instead.
MAX_HEATMAP_CELLS = 3000
MAX_ANSWERS = 10
LEADS = {
    "best_cells": ["task", "control", "accuracy"],
    "wrong_guesses": ["task", "guess", "count"],
    "variants": ["task", "variant", "accuracy"],
    "scores": ["task", "measure", "rate"],
}


def sections(stored: Stored) -> list[Section]:
    tables = sweep_tables(stored.frame)
    cautions = []
    if unfinished(stored.runs):
        cautions.append("This run is unfinished. Run the same command again, on every shard, to finish it.")
    if dropped := len(stored.records) - len(stored.frame):
        cautions.append(f"{dropped:,} trials are left out, because their groups are incomplete or defined in two ways.")
    if "cells" in tables:
        cautions += warnings(stored.frame, tables["cells"], stored.tasks)
    found = findings(tables, stored.tasks)
    return [Section("", findings=found, charts=heatmaps(tables), warnings=cautions), *described(tables)]


def described(tables: Tables) -> list[Section]:
    """Sections that show these tables and judge nothing. A study may use them for its own trials."""
    shown = [Table(name, rows, LEADS.get(name, ())) for name, rows in tables.items()]
    return [Section("Best cells", charts=dict(figures(tables)), tables=shown)] if tables else []


def heatmaps(tables: Tables) -> dict[str, Any]:
    cells, drawn = tables.get("cells", pd.DataFrame(columns=["control"])), {}
    for control, rows in cells.groupby("control"):
        if len(rows.drop_duplicates(SETTING)) > 1 and len(rows) <= MAX_HEATMAP_CELLS:
            drawn[f"heatmap_{control}"] = charts.heatmap(cells, control=str(control))
            if control == "concept":
                drawn["heatmap_worst_position"] = charts.heatmap(cells, "worst_position")
    return drawn


def figures(tables: Tables) -> Any:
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
