"""Stored trials, with all that it takes to run them again without this package."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..errors import TrialsError, unknown
from ..records.directions import stored_directions
from ..records.load import Source, locate, read_frame, tables
from ..sweep.replay import COLUMNS, replayable

FILTERS = ("model", "task", "layer", "strength", "control", "wording", "operation", "site", "band", "variant")
NUMBERS = ("layer", "strength", "band")


def show(
    source: Source,
    sample: int | None = None,
    seed: int = 0,
    *,
    task: Any = None,
    layer: Any = None,
    strength: Any = None,
    control: Any = None,
    concept: Any = None,
    outcome: Any = None,
    model: Any = None,
    wording: Any = None,
    operation: Any = None,
    site: Any = None,
    band: Any = None,
    variant: Any = None,
) -> Iterator[dict[str, Any]]:
    """Every trial, or a uniform `sample`, as a dict that holds enough to replay it. An edit's `vector` is scaled.

    `source` is a run, or some rows of its records. Each keyword keeps the trials with that value, or with any of a
    list of them. `outcome` is `right`, `wrong`, `invalid`, or a grader's category.
    """
    given = dict(
        zip(FILTERS, (model, task, layer, strength, control, wording, operation, site, band, variant), strict=True)
    )
    if sample is not None and sample < 1:
        raise TrialsError("A sample needs at least 1 trial.")
    in_memory = isinstance(source, pd.DataFrame) and "folder" in source.attrs and "trial_id" in source
    [folder] = locate([source.attrs["folder"] if in_memory else source])  # type: ignore[union-attr]
    records = read_frame([folder], ["trial_id", *FILTERS, "concepts", "outcome", "correct", "valid"])
    kept = records[records.trial_id.isin(source.trial_id)] if in_memory else records  # type: ignore[union-attr]
    for name, wanted in (given | {"concept": concept, "outcome": outcome}).items():
        if wanted is not None:
            kept = matching(kept, name, wanted)
    ids = kept.trial_id.to_numpy()
    chosen = set(ids[np.random.default_rng(seed).permutation(len(ids))[:sample]])
    direction = stored_directions(folder)
    return (
        replayable(row, direction)
        for table in tables([folder], COLUMNS)
        for row in table.filter(np.array([one in chosen for one in table["trial_id"].to_pylist()], bool)).to_pylist()
    )


def matching(records: pd.DataFrame, name: str, wanted: Any) -> pd.DataFrame:
    """A value that no trial has is refused, so that a misspelling does not look like an empty result."""
    values = values_of(records, name).dropna()
    asked = list(wanted) if isinstance(wanted, list | tuple | set | range) else [wanted]
    if name in NUMBERS:
        asked = [part for one in asked for part in (one.split(",") if isinstance(one, str) else [one])]
        values = values.map("{:g}".format)
    folded = values.astype(str).str.casefold()
    keys = [spelled(getattr(one, "name", one), name in NUMBERS) for one in asked]
    if not folded.isin(keys).any():
        held = sorted(set(values.astype(str)), key=lambda text: (len(text), text) if name in NUMBERS else (0, text))
        raise unknown(f"{name} among these trials:", ", ".join(map(str, asked)), held[:40] or ["none"])
    return records.loc[folded.index[folded.isin(keys)].unique().sort_values()]


def spelled(value: Any, number: bool) -> str:
    try:
        return f"{float(value):g}" if number else str(value).strip().casefold()
    except ValueError:
        return str(value)


def values_of(records: pd.DataFrame, name: str) -> pd.Series:
    """Indexed by trial, which can have several."""
    if name == "concept":
        return records.concepts.explode()
    if name != "outcome":
        return records[name].astype(object)
    verdicts = records.correct.astype(object).map({True: "right", False: "wrong"})
    return pd.concat([records.outcome.astype(object), verdicts, records.valid.astype(object).map({False: "invalid"})])
