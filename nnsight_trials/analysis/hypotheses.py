"""Tests of single cells that were named before the trials ran, so that no search has to be allowed for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import TrialsError, unknown
from .estimates import ENDS, accuracy_by, shift_intervals
from .frame import CELL, DEFAULT_AXES, hashed, plain, scorable
from .grids import OF_ACCURACY, grids
from .intervals import ALPHA, holm
from .searches import DRAWS, draws_for

METRICS = ("accuracy", "shift")
DEFAULTS = {"control": "concept", **DEFAULT_AXES}


def cell_tests(frame: pd.DataFrame, keys: list[str], draws: int = DRAWS) -> pd.DataFrame:
    """The one-sided tests of `best_cells`, with each cell as a grid of its own."""
    rows = []
    for grid in grids(frame, keys):
        beats = grid.answers.p_values(draws)[1]
        shift = grid.shifts.p_values(1, draws) if grid.shifts else np.full(1, np.nan)
        doubt = grid.judged((beats < ALPHA) | (shift < ALPHA), draws)[1]
        rows.append([*grid.key.values(), beats[0], shift[0], grid.answers.reference, doubt])
    return pd.DataFrame(rows, columns=[*keys, "p_beats", "p_shift", "reference", "doubt"])


def tested(records: pd.DataFrame, hypotheses: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """One row per hypothesis: that a cell's `accuracy` beats every baseline, or that its `shift` is above zero.

    Each gives `metric`, `task`, `layer` and `strength`, and may give `subject`, `control` and axes. `holds` is by
    Holm's correction over all of them. One that has no usable trials does not hold, and still counts in the correction.
    A hypothesis is about concepts in general, so groups that inject the same ones are one sample.
    """
    frame = scorable(records)
    frame = frame.assign(draw=frame.draw.mask(frame.injection != "", hashed(frame.injection)))
    wanted = pd.DataFrame([checked(one, list(frame.subject.unique())) for one in hypotheses], columns=[*CELL, "metric"])
    wanted = wanted.astype({"layer": int, "strength": float, "band": int})
    if wanted.duplicated().any():
        raise TrialsError("A hypothesis is given twice.")
    frame = frame[pd.MultiIndex.from_frame(frame[CELL]).isin(pd.MultiIndex.from_frame(wanted[CELL]))]
    measures = {
        "accuracy": accuracy_by(frame, CELL).rename(columns={"accuracy": "estimate"}),
        "shift": shift_intervals(frame, CELL),
    }
    found = pd.concat(plain(rows[[*ENDS, "groups"]]).assign(metric=name) for name, rows in measures.items())
    tests = cell_tests(frame, CELL, draws_for(ALPHA / max(len(wanted), 1))).astype(wanted.dtypes[CELL])
    table = wanted.merge(found.astype(wanted.dtypes), "left").merge(tests, "left", on=CELL)
    by_shift = table.metric == "shift"
    table["reference"] = table.reference.mask(by_shift, 0.0)
    table["p"] = table.pop("p_beats").mask(by_shift, table.pop("p_shift")).astype(float)
    table["p_holm"] = holm(table.p.fillna(1.0))
    table["holds"] = (table.p_holm < ALPHA) & (~by_shift | (table.ci_low > 0))
    doubt = table.doubt.where(by_shift | table.doubt.isin(OF_ACCURACY)).fillna("")
    return table.assign(doubt=doubt, groups=table["groups"].fillna(0).astype(int))


def checked(hypothesis: Mapping[str, Any], subjects: list[str]) -> dict[str, Any]:
    whole = DEFAULTS | ({"subject": next(iter(subjects), "")} if len(subjects) < 2 else {}) | dict(hypothesis)
    if strange := [name for name in whole if name not in (*CELL, "metric")]:
        raise unknown("part of a hypothesis", strange[0], [*CELL, "metric"])
    if missing := [name for name in (*CELL, "metric") if name not in whole]:
        raise TrialsError(f"A hypothesis must also give: {', '.join(missing)}.")
    if whole["metric"] not in METRICS:
        raise unknown("metric", whole["metric"], METRICS)
    return whole
