"""Running the study."""

from pathlib import Path

import pandas as pd

from ... import analysis
from ...records.load import load
from ...sweep.execution import execute
from ...sweep.folders import experiment
from ...sweep.inputs import open_engine
from ...sweep.plan import Plan
from ...tasks.detect_token import DETECT_TOKEN
from ...training.lora import LoraRun
from ...training.splits import refuse_overlap
from . import Detector


def run(config: Detector, out: Path) -> pd.DataFrame:
    refuse_overlap(config)
    engine = open_engine(config.model, config)
    lesson = LoraRun(config, engine, DETECT_TOKEN, config.seed, DETECT_TOKEN.name, "adapter")

    def tests(part: str, adapter: Path | None = None) -> list[Plan]:
        shared = {"tasks": [DETECT_TOKEN], "groups": config.groups, "adapter": adapter}
        return [
            Plan(config.at_setting(controls=["concept", "random"], **shared), engine, part, config.command),
            Plan(
                config.at_setting(pairs=config.test_pairs, concepts=None, **shared),
                engine,
                f"{part}, pairs",
                config.command,
            ),
        ]

    base = tests("base")
    with experiment(config, out) as folder:
        lesson.check(folder)
        execute(base, folder)
        if lesson.finish(folder)["status"] == "valid":
            execute(tests("trained", out / lesson.place), folder)
    return analysis.probe(load(out))
