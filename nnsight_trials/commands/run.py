"""Sweeps over models, tasks, layers, strengths and controls."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..console import notice
from ..records.load import load
from ..settings import File, Sweep, settle
from ..settings.keywords import takes
from ..storage import folder_or_scratch
from ..sweep.finished import inputs_of, is_finished, note_finished
from ..sweep.recall import remember

if TYPE_CHECKING:
    import pandas as pd


@takes(Sweep)
def run(config: File = None, /, *, out: File = None, **settings: Any) -> "pd.DataFrame":
    """Run a sweep, and return the records of its folder. With `out`, running it again resumes it.

    `config` is a TOML file, and the keywords override it.
    """
    sweep = settle(Sweep, config, settings)
    with folder_or_scratch(out) as folder:
        sweep_into(sweep, folder)
        return load(folder)


def sweep_into(config: Sweep, out: Path) -> None:
    if is_finished(inputs := inputs_of(config), out):
        notice(f"{out}: every trial is already stored.")
        return
    # These bring torch with them, which a finished sweep never waits for.
    from ..sweep.execution import execute
    from ..sweep.folders import experiment
    from ..sweep.planning import plans_of

    plans = plans_of(config, out)
    with experiment(config, out) as folder:
        remember(config, out)
        execute(plans, folder)
    note_finished(inputs, out)
