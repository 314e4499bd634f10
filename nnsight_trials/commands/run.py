"""Sweeps over models, tasks, layers, strengths and controls."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..engine.tokens import encode
from ..errors import TrialsError
from ..records.folder import NOTHING_DONE, RunFolder
from ..records.load import load
from ..settings import File, Sweep, settle
from ..settings.keywords import takes
from ..storage import folder_or_scratch
from ..sweep import claims
from ..sweep.execution import execute
from ..sweep.folders import experiment
from ..sweep.inputs import open_engine
from ..sweep.plan import Plan


@takes(Sweep)
def run(config: File = None, /, *, out: File = None, **settings: Any) -> pd.DataFrame:
    """Run a sweep, and return the records of its folder. With `out`, running it again resumes it.

    `config` is a TOML file, and the keywords override it.
    """
    sweep = settle(Sweep, config, settings)
    with folder_or_scratch(out) as folder:
        sweep_into(sweep, folder)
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


@takes(Sweep)
def dry_run(config: File = None, /, *, out: File = None, **settings: Any) -> pd.DataFrame:
    """For each model, the trials, those still to do, their remote jobs and a sample prompt. No weights load."""
    sweep = settle(Sweep, config, settings)
    plans = plans_of(sweep, Path(out).expanduser() if out else None)
    done = NOTHING_DONE
    if out:
        folder = RunFolder(Path(out).expanduser(), sweep.shard)
        claims.check(plans, folder)
        done = folder.done()
    rows = []
    for plan in plans:
        total, (left, jobs) = plan.count()[0], plan.count(done)
        prompt = encode(plan.engine.subject, plan.draw(plan.tasks[0], 0, next(iter(plan.grid.wordings)))[0]).text
        rows.append((plan.engine.subject.name, plan.layers, total, left, jobs, prompt))
    return pd.DataFrame(rows, columns=["model", "layers", "trials", "to_do", "jobs", "prompt"])
