"""What a report was made from, and what it wrote. With it, a report that is still true is not made again."""

import hashlib
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..errors import TrialsError
from ..records.shards import shards
from ..storage import digest, read_json

LISTING = ".written.json"
FORMAT = 2  # format 1 had only `tables` and `charts`
PAGE = "index.html"
CHART_FORMATS = ("svg", "png", "pdf")
NARROW = ".narrow"  # the folder of the charts' layouts for phones, which only the page uses
LIBRARIES = ("altair", "numpy", "pandas", "scikit-learn", "scipy", "vl-convert-python")


def read_listing(target: Path) -> dict[str, Any]:
    """Nothing, if it is absent or damaged: then the report is simply made afresh."""
    try:
        listing = read_json(target / LISTING)
    except (OSError, TrialsError):
        return {}
    return listing if isinstance(listing, dict) else {}


def contents(paths: Iterable[Path]) -> str:
    def hashed(path: Path) -> str | None:
        try:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return None

    return digest([(path.name, hashed(path)) for path in paths])


def inputs(folders: Sequence[Path], names: Sequence[str]) -> str:
    """Every byte of the records and manifests, and of the code that would read them."""
    package = Path(__file__).parent.parent
    code = sorted([*package.rglob("*.py"), *package.glob("atlas/page/*")])
    runs = [(folder.name, contents([*sorted(folder.glob("[!.]*.json")), *shards(folder)])) for folder in folders]
    return digest(runs, names, contents(code), [version(name) for name in LIBRARIES])


def chart_files(target: Path, name: str) -> list[Path]:
    folder = target / "charts"
    return [*(folder / f"{name}.{suffix}" for suffix in CHART_FORMATS), folder / NARROW / f"{name}.svg"]


def written(target: Path, listing: dict[str, Any]) -> list[Path]:
    """The tables and charts that a listing names. Only what lies in the report's own folders counts."""
    names = {kind: [name for name in listing.get(kind, []) if Path(name).name == name] for kind in ("tables", "charts")}
    tables = [target / "tables" / f"{name}.{suffix}" for name in names["tables"] for suffix in ("csv", "md", "tex")]
    return [*tables, *(path for name in names["charts"] for path in chart_files(target, name))]


def outputs(target: Path, listing: dict[str, Any]) -> str:
    return contents([target / PAGE, *written(target, listing)])


def still_true(target: Path, made_from: str) -> list[str] | None:
    """What the report printed, if it was made from the same inputs and none of its files has changed."""
    listing = read_listing(target)
    if listing.get("inputs") == made_from and listing.get("outputs") == outputs(target, listing):
        return listing["said"]
    return None
