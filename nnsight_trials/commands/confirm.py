"""`confirm`: test a run's best settings, and only those, on concepts and sentences that it did not use."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..atlas.confirmations import CELL, candidates, stated, verdicts
from ..atlas.section import Stored
from ..console import notice
from ..errors import TrialsError, unknown
from ..records.load import NESTED, Source, locate
from ..settings import Confirm, settle
from ..settings.keywords import takes
from ..storage import digest
from ..tasks.registry import find_task

MIN_GROUPS = 5  # fewer all fall on the right side by chance more than one time in 20


@takes(Confirm)
def confirm(source: Source, /, *, out: str | Path | None = None, **settings: Any) -> pd.DataFrame:
    """Test a run's findings on fresh concepts and sentences. Returns one row per hypothesis, with its `verdict`.

    The hypotheses are stored before any trial runs. `out` defaults to `confirm` inside the run's folder, where
    the run's own report finds it. Everything else is as it was in the run, unless it is given here.
    """
    config, [folder] = settle(Confirm, None, settings), locate([source])
    if config.groups and config.groups < MIN_GROUPS:
        raise TrialsError(f"A confirmation runs only once, and needs {MIN_GROUPS} groups or more. Raise --groups.")
    if out is None and isinstance(source, str) and not Path(source).expanduser().is_dir():
        raise TrialsError("Give --out, the folder for this confirmation.")
    target, stored = Path(out).expanduser() if out else folder / NESTED, Stored([folder])
    if target.resolve() == folder.resolve():
        raise TrialsError("A confirmation needs a folder of its own. Choose another --out, or leave it out.")
    hypotheses = chosen(candidates(stored), config)
    # These bring torch, which a mistyped folder should not have to wait for.
    from ..sweep import claims
    from ..sweep.execution import execute
    from ..sweep.folders import experiment
    from ..sweep.retests import Retests

    retests = Retests(config, folder, stored.read("concepts"), target)
    cells = {digest([one[key] for key in CELL]): one for one in hypotheses}
    plans = {key: retests.plan(cell, f"cell {number}") for number, (key, cell) in enumerate(cells.items(), 1)}
    written = [
        one | {"setup": plan.setup, "seed": plan.config.seed, "planned": plan.config.groups}
        for one in hypotheses
        for plan in [plans[digest([one[key] for key in CELL])]]
    ]
    # Written once and for all: more groups or other cells, after a look at the outcome, would be a search again.
    claim = {"confirm: set of hypotheses and groups": digest([{**one, "explored": None} for one in written])}
    with experiment(config, target) as own:
        own.check(claim)
        claims.check(list(plans.values()), own)
        own.begin("hypotheses", "")
        with own.editing() as manifest:
            manifest["claims"] |= claim
            manifest.setdefault("hypotheses", written)
        own.finish("hypotheses")
        for number, one in enumerate(written, 1):
            notice(f"Hypothesis {number}: {stated(one)}.")
        execute(list(plans.values()), own)
    table = verdicts(Stored([target]))
    table.attrs["folder"] = str(target)
    return table


def chosen(found: pd.DataFrame, config: Confirm) -> list[dict[str, Any]]:
    """The run's findings or, if it has none, the best cell of each grid."""
    if config.tasks:
        names = [find_task(task).name for task in config.tasks]
        if missing := [name for name in names if name not in set(found.task)]:
            raise unknown("task among those that can be confirmed:", missing[0], found.task.unique())
        found = found[found.task.isin(names)]
    if not found.found.any():
        notice("The run has no clear finding, so its best cells are tested.")
    return (found[found.found] if found.found.any() else found).drop(columns="found").to_dict("records")
