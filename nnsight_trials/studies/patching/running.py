"""Running the study."""

from pathlib import Path

import pandas as pd

from ...engine.engine import Engine
from ...engine.shipped.patching import patch_rows
from ...errors import TrialsError
from ...interventions.readouts import Rerun
from ...records.load import read_frame
from ...sweep.execution import execute
from ...sweep.folders import experiment
from ...sweep.inputs import open_engine
from ...sweep.plan import Plan
from ...sweep.tracing import require_right_answers, traced_plan
from ...tasks.registry import find_task
from . import Patch
from .measures import shares

METHOD = (
    "Each injected trial was scored again with a module's output replaced by its output in the clean run, and its "
    "clean run with that output replaced by the injected run's."
)


def run(config: Patch, out: Path) -> pd.DataFrame:
    engine = open_engine(config.model, config, out)
    plans = [patch_plan(config, engine, layer) for layer in engine.subject.layers(config.layers)]
    with experiment(config, out) as folder:
        execute(plans, folder)
    return shares(read_frame([out], study=[config.command]))


def patch_plan(config: Patch, engine: Engine, layer: int) -> Plan:
    """Each injected layer has later layers of its own."""
    if not (later := config.patch_layers or list(range(layer + 1, engine.subject.depth))):
        raise TrialsError(f"Layer {layer} is the last of {engine.subject.name}, so there is no later one to patch.")
    sites, positions = sorted(config.patch_sites), sorted(config.positions)
    # A folder refuses other readouts by their names, so the name holds the settings.
    name = f"patches of {'+'.join(sites)} on {'+'.join(positions)}"
    readout = Rerun(name, patch_rows, METHOD, settings={"sites": sites, "positions": positions})
    tasks = [find_task(task) for task in config.tasks]
    grid = {"layers": [layer], "readouts": [readout], "read_layers": later}
    plan = traced_plan(config, engine, tasks, f"patch after layer {layer}", **grid)
    for task in plan.tasks:
        require_right_answers(plan, task)
    return plan
