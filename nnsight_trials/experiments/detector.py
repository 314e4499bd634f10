"""A detector trained on single-token injections, tested on directions that it never saw. After Rivera."""

from pathlib import Path
from typing import Any

import pandas as pd

from .. import analysis
from ..config import Detector, settle
from ..records.load import load
from ..tasks.protocol import DETECT_TOKEN
from .execution import execute
from .inputs import open_engine
from .plan import Plan
from .splits import refuse_overlap
from .sweep import File, experiment
from .training import LoraRun


def detector(config: File = None, /, *, out: str | Path, **settings: Any) -> pd.DataFrame:
    """Return hits and false alarms of the base model, the trained one and the external probe."""
    detector_into(settle(Detector, config, settings), Path(out).expanduser())
    return analysis.probe(load(Path(out)))


def detector_into(config: Detector, out: Path) -> None:
    refuse_overlap(config)
    engine = open_engine(config.model, config)
    run = LoraRun(config, engine, DETECT_TOKEN, config.seed, DETECT_TOKEN.name, "adapter")

    def tests(part: str, adapter: Path | None = None) -> list[Plan]:
        shared = {"tasks": [DETECT_TOKEN], "groups": config.groups, "adapter": adapter}
        return [
            Plan(config.at_setting(controls=["concept", "random"], **shared), engine, part),
            Plan(config.at_setting(pairs=config.test_pairs, concepts=None, **shared), engine, f"{part}, pairs"),
        ]

    base = tests("base")
    with experiment(config, out) as folder:
        folder.check(run.claims())
        execute(base, folder)
        if run.finish(folder)["status"] == "valid":
            execute(tests("trained", out / run.place), folder)
