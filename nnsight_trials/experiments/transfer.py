"""The transfer study: does training on one task teach the others?"""

from pathlib import Path
from typing import Any

import pandas as pd

from .. import analysis
from ..config import Transfer, settle
from ..records.load import load
from ..tasks.registry import find_task
from .execution import execute
from .inputs import open_engine
from .plan import Plan
from .splits import refuse_overlap
from .sweep import File, experiment
from .training import LoraRun

CONTROLS = ["concept", "angle-22.5", "angle-45", "geometry-22.5", "geometry-45"]


def transfer(config: File = None, /, *, out: str | Path, **settings: Any) -> pd.DataFrame:
    """Test the base model, then train and test an adapter per trained task. Returns trained minus base."""
    transfer_into(settle(Transfer, config, settings), Path(out).expanduser())
    return analysis.transfer(load(Path(out)))


def transfer_into(config: Transfer, out: Path) -> None:
    refuse_overlap(config)
    engine = open_engine(config.model, config)
    tasks = [find_task(task) for task in config.trained_tasks]
    runs = [LoraRun(config, engine, task, config.seed, task.name, f"adapters/{task.name}") for task in tasks]

    def test(part: str, adapter: Path | None = None) -> Plan:
        return Plan(
            config.at_setting(tasks=config.tasks, controls=CONTROLS, groups=config.groups, adapter=adapter),
            engine,
            part,
        )

    base = test("base")
    with experiment(config, out) as folder:
        for run in runs:
            folder.check(run.claims())
        execute([base], folder)
        for run in runs:
            if run.finish(folder)["status"] == "valid":
                execute([test(f"trained on {run.name}", out / run.place)], folder)
