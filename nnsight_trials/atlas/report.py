"""Writing sections out as a page, with their tables and charts as files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from ..console import notice
from ..records.progress import unfinished, unfinished_warning
from ..storage import locked, read_json, write_bytes, write_json
from . import drawings
from .files import write_table
from .html import page
from .section import Finding, Section, Stored
from .specs import drawable
from .tables import Tables

LISTING = ".written.json"
NOTHING = Finding("This run has no scored trials.")


def write_report(sections: Sequence[Section], stored: Stored, target: Path, renderer: drawings.Renderer) -> Path:
    sections = with_distinct_charts(sections)
    tables, folder = gathered(sections), target / "charts"
    specs = {name: drawable(chart.to_dict(validate=False)) for one in sections for name, chart in one.charts.items()}
    shown = {name for section in sections if section.title for name in section.charts}
    findings = sorted((found for section in sections for found in section.findings), key=lambda found: found.rank)
    findings = findings or [NOTHING]
    warnings = list(dict.fromkeys([*gaps(stored), *(warning for one in sections for warning in one.warnings)]))

    target.mkdir(parents=True, exist_ok=True)
    with locked(target / ".lock", str(target)):  # shards can finish together
        last = read_json(target / LISTING) if (target / LISTING).exists() else {}
        kept = {
            name: mark
            for name, mark in last.get("drawn", {}).items()
            if name in specs and mark == drawings.fingerprint(folder, name, specs[name])
        }
        drawn = renderer.draw({name: spec for name, spec in specs.items() if name not in kept}, shown)
        clear(target, last, kept)
        listing = {"tables": list(tables), "charts": list(specs), "drawn": kept}
        write_json(target / LISTING, listing)
        for name, rows in tables.items():
            write_table(target / "tables", name, rows, unfinished(stored.runs))
        finish = page(sections, stored, tables, findings, warnings)
        for name, *pictures in drawn:
            drawings.write_chart(folder, name, *pictures)
            kept[name] = drawings.fingerprint(folder, name, specs[name])
        write_bytes(target / "index.html", finish(folder).encode())
        write_json(target / LISTING, listing)
    for found in findings:
        notice(f"{found.title}: {found.text}" if found.title else found.text)
    for warning in warnings:
        notice(f"Warning: {warning}")
    return target / "index.html"


def gaps(stored: Stored) -> Iterator[str]:
    if lacking := unfinished_warning(stored.runs):
        yield lacking
    if dropped := len(stored.records) - len(stored.frame):
        yield f"{dropped:,} trials are left out, because their groups are incomplete or defined in two ways."


def gathered(sections: Sequence[Section]) -> Tables:
    """Sections that give tables of one name share its file."""
    parts: dict[str, list[pd.DataFrame]] = {}
    for table in (table for section in sections for table in section.tables if len(table.rows)):
        parts.setdefault(table.name, []).append(table.rows)
    return {name: pd.concat(rows, ignore_index=True) for name, rows in parts.items()}


def with_distinct_charts(sections: Sequence[Section]) -> list[Section]:
    """A second chart of one name becomes `name_2`."""
    taken: set[str] = set()

    def distinct(name: str) -> str:
        free = next(one for one in (name if n == 1 else f"{name}_{n}" for n in count(1)) if one not in taken)
        taken.add(free)
        return free

    return [replace(one, charts={distinct(name): chart for name, chart in one.charts.items()}) for one in sections]


def clear(target: Path, last: dict[str, Any], kept: dict[str, str]) -> None:
    """Remove what the last report wrote, so that nothing stale passes for current. Other files stay."""
    tables = {f"{name}.{suffix}" for name in last.get("tables", []) for suffix in ("csv", "md", "tex")}
    charts = {f"{name}.{suffix}" for name in set(last.get("charts", [])) - set(kept) for suffix in drawings.FORMATS}
    for folder, written in (("tables", tables), ("charts", charts), (f"charts/{drawings.NARROW}", charts)):
        for path in (target / folder).glob("*"):
            if path.name in written:
                path.unlink()
