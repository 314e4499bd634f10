"""The settings that stored trials were run with, so that more of their kind can be planned."""

from pathlib import Path
from typing import Any

from ..errors import TrialsError
from ..records.manifest import is_sketch, read_manifest, runs_of
from ..settings import Setup, Sweep, flag

# A manifest only sketches a Python value, so this process keeps those of its own runs. Models are too large to keep.
_remembered: dict[Path, list[dict[str, Any]]] = {}


def remember(config: Sweep, folder: Path) -> None:
    values = {key: getattr(config, key) for key in Sweep.model_fields}
    values["models"] = [model if isinstance(model, str) else "<model>" for model in config.models]
    _remembered.setdefault(folder.resolve(), []).append(values)


def recalled(folder: Path) -> list[dict[str, Any]]:
    """The settings of each sweep that wrote to the folder, latest first."""
    stored = [given["config"] for run in runs_of(read_manifest(folder)) for given in run["commands"]]
    sweeps = [
        {key: value for key, value in one.items() if key in Sweep.model_fields} for one in stored if "models" in one
    ]
    return [*_remembered.get(folder.resolve(), [])[::-1], *sweeps[::-1]]


def is_lost(value: Any) -> bool:
    return any(map(is_sketch, value)) if isinstance(value, list) else is_sketch(value)


def refuse_lost(settings: dict[str, Any], kind: type[Setup]) -> None:
    if lost := [key for key, value in settings.items() if is_lost(value)]:
        name = flag(lost[0], kind).removeprefix("--").replace("-", "_")
        raise TrialsError(f"The run was given its {name} as a Python value, which is not stored. Pass `{name}=` again.")
