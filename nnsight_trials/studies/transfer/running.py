"""Running the study."""

from pathlib import Path

import pandas as pd

from ... import analysis
from ...records.load import load
from ...sweep.execution import execute
from ...sweep.folders import experiment
from ...sweep.inputs import open_engine
from ...sweep.plan import Plan
from ...tasks.registry import find_task
from ...training.lora import LoraRun
from ...training.splits import refuse_overlap
from . import Transfer

CONTROLS = ["concept", "angle-22.5", "angle-45", "geometry-22.5", "geometry-45"]


def run(config: Transfer, out: Path) -> pd.DataFrame:
    refuse_overlap(config)
    engine = open_engine(config.model, config)
    tasks = [find_task(task) for task in config.trained_tasks]
    lessons = [LoraRun(config, engine, task, config.seed, task.name, f"adapters/{task.name}") for task in tasks]

    def test(part: str, adapter: Path | None = None) -> Plan:
        return Plan(
            config.at_setting(tasks=config.tasks, controls=CONTROLS, groups=config.groups, adapter=adapter),
            engine,
            part,
            config.command,
        )

    base = test("base")
    with experiment(config, out) as folder:
        for lesson in lessons:
            lesson.check(folder)
        execute([base], folder)
        for lesson in lessons:
            if lesson.finish(folder)["status"] == "valid":
                execute([test(f"trained on {lesson.name}", out / lesson.place)], folder)
    return analysis.transfer(load(out))
