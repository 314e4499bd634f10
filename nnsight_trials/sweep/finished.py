"""Knowing that a sweep has nothing left to do, without the seconds that it takes to import torch and plan it."""

import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..errors import TrialsError
from ..records.manifest import MANIFEST
from ..settings import Sweep
from ..settings.fields import about
from ..storage import digest, read_json, write_json
from ..tasks.registry import BUILT_IN

FILE = ".finished.json"
FORMAT = 1
PACKAGE = Path(__file__).parent.parent
LIBRARIES = ("tokenizers", "transformers")


def inputs_of(config: Sweep) -> str | None:
    """Changes if a setting, a file that one names, or this package does. None if that cannot be told from here.

    A user's code can depend on anything, a pattern on files that are yet to come, and a Python value has no file.
    """
    values = {key: getattr(config, key) for key in Sweep.model_fields}
    named = [one for key, value in values.items() if about(Sweep, key).path != "never" for one in _listed(value)]
    if not all(isinstance(one, str) and not re.search(r"\.py\b|[*?#\[]", one) for one in named):
        return None
    if not set(config.tasks) <= set(BUILT_IN):
        return None
    files = [PACKAGE, *(Path(one).expanduser() for one in named), *map(_hub_refs, config.models)]
    return digest(values, [list(_marks(path)) for path in files], [version(name) for name in LIBRARIES])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _hub_refs(model: str) -> Path:
    """Where the Hub's cache notes the commit that each branch is at."""
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE) / f"models--{model.replace('/', '--')}"[:250] / "refs"


def _marks(path: Path) -> Iterator[tuple[Any, ...]]:
    """No write to a file leaves its time of change as it was."""
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.suffix != ".pyc" and file.is_file():
            found = file.stat()
            yield str(file), found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


def _state(inputs: str, out: Path) -> dict[str, Any]:
    stored = [list(_marks(out / name)) for name in (MANIFEST, "records", "directions")]
    return {"format": FORMAT, "state": digest(inputs, stored)}


def note_finished(inputs: str | None, out: Path) -> None:
    """`inputs` is as it was before the sweep read them."""
    if inputs:
        write_json(out / FILE, _state(inputs, out))


def is_finished(inputs: str | None, out: Path) -> bool:
    try:
        return inputs is not None and read_json(out / FILE) == _state(inputs, out)
    except (OSError, TrialsError):
        return False
