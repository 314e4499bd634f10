"""The atlas page. It carries its scripts and data, so it works offline."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pandas as pd
import vl_convert
from jinja2 import Environment, PackageLoader

from ..analysis.charts import METRICS, PERCENTS, heatmap_panel
from ..analysis.frame import CELL
from ..analysis.style import data, styled, task_order
from .files import readable
from .section import Section, Table
from .tables import Tables

MAX_SHOWN_ROWS = 100


def page(given: Sequence[Section], tables: Tables, specs: dict[str, Any], samples: dict[str, Any], **texts: Any) -> str:
    sections: list[dict[str, Any]] = [
        {
            "title": section.title,
            "leads": section.leads,
            "charts": list(section.charts),
            "tables": [shown(table) for table in section.tables if table.lead],
        }
        for section in given
        if section.title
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


def shown(given: Table) -> dict[str, Any]:
    name, table = given.name, given.rows
    rows = readable(table.head(MAX_SHOWN_ROWS)).to_numpy().tolist()
    return {"name": name, "columns": list(table), "rows": rows, "total": len(table), "note": given.note}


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
