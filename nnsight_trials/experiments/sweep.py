"""Sweeps over models, tasks, layers, strengths and controls."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from ..config import Setup, Sweep, settle
from ..engine.tokens import encode
from ..errors import TrialsError
from ..records.folder import NOTHING_DONE, RunFolder, writing
from ..records.load import load
from . import claims
from .execution import execute
from .inputs import open_engine
from .plan import Plan

File = str | Path | None


def run(config: File = None, /, *, out: File = None, **settings: Any) -> pd.DataFrame:
    """Run a sweep, and return the records of its folder. With `out`, running it again resumes it.

    `config` is a TOML file, and `settings` override it. docs/settings.md lists them.
    """
    with folder_or_scratch(out) as folder:
        sweep_into(settle(Sweep, config, settings), folder)
        return load(folder)


def sweep_into(config: Sweep, out: Path) -> None:
    plans = plans_of(config, out)
    with experiment(config, out) as folder:
        execute(plans, folder)


def plans_of(config: Sweep, out: Path | None) -> list[Plan]:
    plans = [Plan(config, open_engine(model, config, out)) for model in config.models]
    if len({plan.engine.subject.name for plan in plans}) < len(plans):
        raise TrialsError("Two of the models have the same name, so their records would mix. Rename a folder.")
    return plans


def dry_run(config: File = None, /, *, out: File = None, **settings: Any) -> pd.DataFrame:
    """For each model, the trials, those still to do, their remote jobs and a sample prompt. No weights load."""
    sweep = settle(Sweep, config, settings)
    plans = plans_of(sweep, None)
    done = NOTHING_DONE
    if out:
        folder = RunFolder(Path(out).expanduser(), sweep.shard)
        claims.check(plans, folder)
        done = folder.done()
    rows = []
    for plan in plans:
        total, (left, jobs) = plan.count()[0], plan.count(done)
        prompt = encode(plan.engine.subject, plan.draw(plan.tasks[0], 0)[0]).text
        rows.append((plan.engine.subject.name, plan.layers, total, left, jobs, prompt))
    return pd.DataFrame(rows, columns=["model", "layers", "trials", "to_do", "jobs", "prompt"])


@contextlib.contextmanager
def experiment(config: Setup, out: Path, command: str = "") -> Iterator[RunFolder]:
    """Hold the folder for one command. A command that is refused leaves the manifest as it was."""
    with writing(out, config.shard) as folder:
        folder.description = {"command": command or config.command, "config": claims.resolved(config)}
        yield folder
        folder.finish(command or config.command)


@contextlib.contextmanager
def folder_or_scratch(out: File) -> Iterator[Path]:
    if out:
        yield Path(out).expanduser()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch)
