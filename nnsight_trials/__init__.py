"""Test whether a language model can report a change made to its own activations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Imported on first use, so that `--help` and `report` never wait for torch.
_HOMES = {
    "Grade": "tasks.grading",
    "Group": "tasks.task",
    "Injection": "trial",
    "Task": "tasks.task",
    "Trial": "trial",
    "TrialsError": "errors",
    "calibrate": "experiments.calibration",
    "check": "experiments.check",
    "demo": "experiments.demo",
    "detector": "experiments.detector",
    "dry_run": "experiments.sweep",
    "export": "records.export",
    "list_tasks": "tasks.registry",
    "load": "records.load",
    "protocol": "experiments.protocol",
    "push": "records.hub",
    "report": "atlas.report",
    "rescore": "experiments.rescoring",
    "run": "experiments.sweep",
    "show": "records.replay",
    "span": "trial",
    "train": "experiments.training",
    "transfer": "experiments.transfer",
}
__all__ = [*_HOMES, "analysis"]

if TYPE_CHECKING:
    from .errors import TrialsError as TrialsError
    from .experiments.sweep import run as run
    from .records.load import load as load
    from .tasks.grading import Grade as Grade
    from .tasks.task import Group as Group
    from .tasks.task import Task as Task
    from .trial import Injection as Injection
    from .trial import Trial as Trial
    from .trial import span as span


def __getattr__(name: str) -> Any:
    if name == "analysis":
        return import_module(".analysis", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
