"""The atlas page. It carries its scripts and data, so it works offline."""

from functools import cache
from typing import Any

import pandas as pd
import vl_convert
from jinja2 import Environment, PackageLoader

from ..analysis.charts import METRICS, PERCENTS, heatmap_panel
from ..analysis.frame import CELL
from ..analysis.style import data, styled, task_order
from .files import readable
from .tables import Tables

MAX_SHOWN_ROWS = 100
# Each section's charts, then its tables. A section with neither is left out.
SECTIONS = {
    "The protocol": (
        ["protocol", "yes_no_settings", "naming_settings", "free_text_settings"],
        ["protocol", "yes_no", "naming", "salience"],
    ),
    "Transfer": (
        ["trained_task", "transfer", "transfer_worst_position", "transfer_geometry", "training"],
        ["training"],
    ),
    "The external probe": ([], ["probe"]),
    "Calibration": (["calibration"], ["suggested_ranges"]),
    "Best cells": (["profile", "profile_thresholded"], ["best_cells"]),
    "Controls": (["control_differences"], []),
    "Positions and answers": (
        ["positions", "answer_distribution", "outcomes"],
        ["wrong_guesses", "variants", "scores"],
    ),
}
LEADING = ("The protocol", "Transfer")  # these come before the heatmaps
NOTES = {
    "best_cells": "accuracy is the best cell's, and is optimistic. cross_fitted selects on some groups and scores on "
    "the others. p_grid allows for the search. detectable is the smallest rise found with 80% power.",
    "protocol": "Check 5 can show that the model does better than a weak reader of the same text. It cannot rule out "
    "that the model is simply a better reader of odd text, which needs no access to its activations.",
    "probe": "The probe learns from concept injections, and is scored on concepts that it never saw. Other directions "
    "are of a kind that it never saw. hit_rate and false_alarms are at each detector's own threshold.",
    "suggested_ranges": "The last three columns are shares of the bank's vectors.",
    "training": "score is on held-out concepts. drift is the KL per token from the base model on ordinary text.",
}


def page(tables: Tables, specs: dict[str, Any], samples: dict[str, Any], **texts: Any) -> str:
    sections: list[dict[str, Any]] = [
        {
            "title": title,
            "leads": title in LEADING,
            "charts": [name for name in charts if name in specs],
            "tables": [shown(name, tables[name]) for name in names if name in tables],
        }
        for title, (charts, names) in SECTIONS.items()
    ]
    sections = [section for section in sections if section["charts"] or section["tables"]]
    payload = {
        "specs": {name: specs[name] for section in sections for name in section["charts"]},
        "explorer": explorer(tables["cells"]) | samples if "cells" in tables else None,
    }
    environment = Environment(loader=PackageLoader(__package__, "page"), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("index.html").render(
        sections=sections, payload=payload, vega=vega(), table_names=list(tables), chart_names=list(specs), **texts
    )


def shown(name: str, table: pd.DataFrame) -> dict[str, Any]:
    rows = readable(table.head(MAX_SHOWN_ROWS)).to_numpy().tolist()
    return {"name": name, "columns": list(table), "rows": rows, "total": len(table), "note": NOTES.get(name)}


def explorer(cells: pd.DataFrame) -> dict[str, Any]:
    """The cells, and a heatmap template for each reference score and dose, which the page fills."""
    kinds = cells.assign(centre=cells.groupby(["subject", "task"]).reference.transform("first").fillna(0))
    grouped = kinds.groupby(["centre", "dose"])
    templates = [styled(heatmap_panel({"name": "cells"}, *key)).to_dict() for key, _ in grouped]
    columns = [*CELL, "trials", "groups", "reachable", *PERCENTS, "template"]
    rows = data(cells.assign(template=grouped.ngroup())[columns].round(dict.fromkeys(PERCENTS, 4)))["values"]
    return {
        "columns": columns,
        "rows": [list(row.values()) for row in rows],
        "templates": templates,
        "metrics": METRICS,
        "tasks": task_order(cells.task),
    }


@cache
def vega() -> str:
    bundle = vl_convert.javascript_bundle(None)  # type: ignore[arg-type]
    return bundle.replace("</script", r"<\/script")
