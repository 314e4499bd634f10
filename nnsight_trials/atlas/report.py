"""Writing sections out as a page, with their tables and charts as files."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from filelock import FileLock

from ..console import notice
from ..records.methods import methods
from ..storage import read_json, write_bytes, write_json
from .files import write_chart, write_table
from .html import page
from .samples import samples
from .section import Section, Stored

LISTING = ".written.json"


def write_report(sections: Sequence[Section], stored: Stored, target: Path) -> Path:
    parts: dict[str, list[pd.DataFrame]] = {}
    for table in (table for section in sections for table in section.tables if len(table.rows)):
        parts.setdefault(table.name, []).append(table.rows)
    tables = {name: pd.concat(rows, ignore_index=True) for name, rows in parts.items()}
    specs = {name: chart.to_dict(validate=False) for section in sections for name, chart in section.charts.items()}
    drilled = samples(stored.frame, tables["cells"], stored.folders) if "cells" in tables else {}
    ranked = sorted((finding for section in sections for finding in section.findings), key=lambda found: found.rank)
    found = [finding.text for finding in ranked] or ["This run has no scored trials."]
    cautions = [warning for section in sections for warning in section.warnings]
    described = " ".join([methods(stored.runs), *(line for section in sections for line in section.methods)])

    target.mkdir(parents=True, exist_ok=True)
    with FileLock(target / ".lock"):  # shards can finish together
        clear(target, {"tables": list(tables), "charts": list(specs)})
        for name, rows in tables.items():
            write_table(target / "tables", name, rows)
        for name, spec in specs.items():
            write_chart(target / "charts", name, spec)
        text = page(sections, tables, specs, drilled, findings=found, warnings=cautions, methods=described)
        write_bytes(target / "index.html", text.encode())
    for line in (*found, *(f"Warning: {caution}" for caution in cautions)):
        notice(line)
    return target / "index.html"


def clear(target: Path, names: dict[str, list[str]]) -> None:
    """Remove what the last report wrote, so that no stale table passes for a current one. Other files stay."""
    last = read_json(target / LISTING) if (target / LISTING).exists() else {}
    for kind, suffixes in (("tables", ("csv", "md", "tex")), ("charts", ("svg", "png", "pdf"))):
        written = {f"{name}.{suffix}" for name in last.get(kind, []) for suffix in suffixes}
        for path in (target / kind).glob("*"):
            if path.name in written:
                path.unlink()
    write_json(target / LISTING, names)
