"""Finding a task by name, file or entry point, and drawing its groups."""

import importlib.util
import inspect
import sys
import traceback
from importlib.metadata import entry_points
from pathlib import Path

from ..data.materials import Materials
from ..errors import TrialsError, brief, unknown
from ..storage import digest
from ..trial import Trial
from .closed_set import CLOSED_SET
from .compare_strength import COMPARE_STRENGTH
from .detect import DETECT
from .detect_token import DETECT_TOKEN
from .localise import LOCALISE, LOCALISE_N
from .neutral_naming import NEUTRAL_NAMING
from .odd_one_out import ODD_ONE_OUT, SEMANTIC_ODD_ONE_OUT
from .open_set import EARLIER_TURN, OPEN_SET
from .prefill import PREFILL
from .task import Group, Task
from .thought_report import THOUGHT_REPORT, THOUGHT_REPORT_STOPPED

ENTRY_POINTS = "nnsight_trials.tasks"
BUILT_IN = {
    task.name: task
    for task in (
        *(DETECT, LOCALISE, ODD_ONE_OUT, SEMANTIC_ODD_ONE_OUT, CLOSED_SET, OPEN_SET),
        *(THOUGHT_REPORT, THOUGHT_REPORT_STOPPED, EARLIER_TURN, PREFILL, COMPARE_STRENGTH),
        *(DETECT_TOKEN, NEUTRAL_NAMING, *LOCALISE_N),
    )
}


def list_tasks() -> list[Task]:
    """The built-in tasks, then those that installed packages add."""
    return [*BUILT_IN.values(), *(find_task(entry.name) for entry in entry_points(group=ENTRY_POINTS))]


def find_task(task: object) -> Task:
    """A `Task`, a built-in or installed name, `file.py`, or `file.py:name` where the file holds several."""
    if isinstance(task, Task):
        return task
    name = str(task).strip()
    if name.endswith(".py") or ".py:" in name:
        file, _, wanted = name.partition(".py")
        return _from_file(Path(f"{file}.py").expanduser(), wanted.removeprefix(":"))
    if built_in := BUILT_IN.get(name.lower().replace("_", "-").replace("localize", "localise")):
        return built_in
    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        raise unknown("task", name, [*BUILT_IN, *sorted(installed.names), "or a .py file"])
    try:
        found = installed[name].load()
    except Exception as error:
        raise TrialsError(f"The entry point of task {name} failed to load: {brief(error)}") from error
    if not isinstance(found, Task):
        raise TrialsError(f"The entry point {installed[name].value} is not a Task.")
    return found


def _from_file(path: Path, wanted: str) -> Task:
    if not path.is_file():
        raise TrialsError(f"There is no task file {path}.")
    spec = importlib.util.spec_from_file_location(f"task_{digest(str(path.resolve()))}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise TrialsError(f"The task file {path} failed to load: {_located(error, str(path))}") from error
    tasks = {value.name: value for value in vars(module).values() if isinstance(value, Task)}
    if len(tasks) == 1 and not wanted:
        return next(iter(tasks.values()))
    if wanted not in tasks:
        found = ", ".join(f"{path}:{name}" for name in tasks) or "none"
        raise TrialsError(f"{path} must define one Task, or be given as file.py:name. It defines: {found}.")
    return tasks[wanted]


def draw(task: Task, number: int, seed: int, materials: Materials) -> list[Trial]:
    try:
        trials = list(task.trials(Group(task.name, number, seed, materials)))
        if not trials or not all(isinstance(trial, Trial) for trial in trials):
            raise TypeError("a task must yield at least one Trial, and nothing else")
        for trial in trials:
            _check(trial, materials)
    except TrialsError:
        raise
    except Exception as error:
        raise failure(task, f"group {number}", error) from error
    return trials


def _check(trial: Trial, materials: Materials) -> None:
    if len(trial.turns) % 2 == 0:
        raise ValueError("a prompt's turns must start and end with the user's")
    if trial.choices and trial.expected is not None and trial.expected not in trial.choices:
        raise ValueError(f"the expected answer {trial.expected!r} is not among the choices")
    if not all(isinstance(text, str) for text in (*trial.choices, trial.expected or "")):
        raise TypeError("choices and the expected answer must be strings")
    for injection in trial.injections:
        if injection.concept not in materials.bank:
            raise ValueError(f"the concept {injection.concept!r} is not in the bank")


def failure(task: Task, where: str, error: BaseException) -> TrialsError:
    """One line for an error in a task's own code."""
    file = inspect.getfile(getattr(task.trials, "func", task.trials))
    return TrialsError(f"The task {task.name} ({file}) failed on {where}: {_located(error, file)}")


def _located(error: BaseException, file: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename).name == Path(file).name]
    return f"{type(error).__name__}: {brief(error)}" + (f" (line {lines[-1]})" if lines else "")
