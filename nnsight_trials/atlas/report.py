"""`report`: tables, charts and the atlas, from records alone."""

from pathlib import Path

from filelock import FileLock

from ..console import notice
from ..errors import TrialsError
from ..records.load import Source, locate, manifests
from ..records.methods import methods
from ..storage import read_json, write_bytes, write_json
from .figures import all_figures
from .files import write_chart, write_table
from .findings import findings
from .html import page
from .samples import samples
from .tables import all_tables, read_light
from .warnings import warnings

LISTING = ".written.json"


def report(*sources: Source, out: str | Path | None = None) -> Path:
    """Write the report of run folders, exports or Hub datasets, and return its page.

    With a single folder, `out` defaults to `report` inside it. The findings and warnings are also printed.
    """
    folders = locate(sources)
    if out is None and (len(folders) > 1 or not Path(sources[0]).expanduser().is_dir()):
        raise TrialsError("Give --out, the folder for this report.")
    target = Path(out).expanduser() if out else folders[0] / "report"
    runs = manifests(folders)
    frame, dropped = read_light(folders)
    tables = all_tables(frame, folders, runs)
    specs = {name: chart.to_dict(validate=False) for name, chart in all_figures(tables).items()}
    drilled = samples(frame, tables["cells"], folders) if "cells" in tables else {}
    found, cautions = findings(tables), warnings(tables, runs, dropped)

    target.mkdir(parents=True, exist_ok=True)
    with FileLock(target / ".lock"):  # shards can finish together
        clear(target, {"tables": list(tables), "charts": list(specs)})
        for name, table in tables.items():
            write_table(target / "tables", name, table)
        for name, spec in specs.items():
            write_chart(target / "charts", name, spec)
        text = page(tables, specs, drilled, findings=found, warnings=cautions, methods=methods(runs))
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
