"""The best cell of a grid: as the six-task study picks it, and corrected for having searched."""

from typing import Any

import numpy as np
import pandas as pd

from .accuracy import auc_by, worst_by
from .estimates import SHIFT, accuracy_by, shift_by
from .frame import AXES, CELL, GRID, SETTING, plain, scorable
from .grids import OF_ACCURACY, Grid, grids
from .intervals import ALPHA, PROPORTION, padded
from .power import detectable_rise, detectable_shift
from .searches import TIE, draws_for

FOLDS = 5
REPORT = ["subject", "control"]
SHIFT_SETTING = ["shift_layer", "shift_strength"]
COLUMNS = ["subject", "task", "control", *SETTING, "accuracy", "ci_low", "ci_high", "reference", "cross_fitted",
           "cross_fitted_low", "cross_fitted_high", "p_grid", "detectable", "cells", "groups", "p_beats",
           "clean_accuracy", *SHIFT_SETTING, *SHIFT, "auc", "p_shift", "detectable_shift", "alpha", "doubt", "case",
           "worst_position", "family", *AXES]  # fmt: skip


def best_cells(records: pd.DataFrame, *, power: bool = True) -> pd.DataFrame:
    """One row per subject, task, axes and control, with what it shows in `case`.

    `accuracy` and `shift` are each that of their own best cell, and are optimistic. `cross_fitted` selects on some
    groups and scores on the others. The p-values allow for the whole search, and count if they are under `alpha`,
    which allows for the subject's other grids. `detectable` and `detectable_shift` are the smallest effects, in one
    cell, that would count four times in five. They take most of the time, and `power=False` leaves them out.
    """
    frame = scorable(records)
    # The text control injects nothing, so all its cells are the same trials.
    again = (frame.control == "text") & (frame.groupby([*GRID, "seed", "group", "rotation"]).cumcount() > 0)
    frame = frame[~again]
    first = frame.groupby(GRID)[SETTING].transform("first")
    frame = frame.assign(**{name: frame[name].mask(frame.control == "text", first[name]) for name in SETTING})
    if frame.empty:
        return pd.DataFrame(columns=COLUMNS)
    tests = 1 + frame["shift"].notna().groupby([frame[key] for key in GRID]).any()
    levels = ALPHA / tests.groupby(level=REPORT).transform("sum")
    table = pd.DataFrame([summary(grid, levels[tuple(grid.key.values())], power) for grid in grids(frame, GRID)])
    named = frame.groupby(CELL).agg(clean_accuracy=("clean_hit", "mean"), family=("family", "first"))
    named["worst_position"] = worst_by(frame, CELL)
    table = table.merge(plain(accuracy_by(frame, CELL).join(named)), on=CELL)
    shifts = plain(shift_by(frame, CELL).join(auc_by(frame, CELL).rename("auc")))
    shifts = shifts.rename(columns=dict(zip(SETTING, SHIFT_SETTING, strict=True)))
    table = table.merge(shifts.astype(dict.fromkeys(SHIFT_SETTING, float)), "left", on=[*GRID, *SHIFT_SETTING])
    return table.assign(case=cases(table, power))[COLUMNS]


def summary(grid: Grid, level: float, power: bool) -> dict[str, Any]:
    answers, shifts, draws, pulls = grid.answers, grid.shifts, draws_for(level), grid.moves is not None
    follows, beats = answers.p_values(draws)
    best = grid.settings[np.nanmean(answers.scores, 1).round(9).argmax()]
    found = grid.key | dict(zip(SETTING, best, strict=True)) | cross_fitted(answers.scores)
    found |= {"reference": answers.reference, "cells": len(grid.settings), "alpha": level}
    found |= {"p_grid": np.fmin.reduce(follows), "p_beats": np.fmin.reduce(beats)}
    found["detectable"] = detectable_rise(answers, level, pulls) if power else np.nan
    if shifts is None:
        return found | dict.fromkeys([*SHIFT_SETTING, "p_shift", "detectable_shift"], np.nan) | {"doubt": grid.doubt}
    p = shifts.p_values(len(grid.settings), draws)
    firm, found["doubt"] = grid.judged((beats < level) | (p < level), draws)
    size = np.full(len(p), np.nan)
    np.fmin.at(size, shifts.cell, np.nanmean(shifts.scores[0], 1))
    # The largest shift of those that count, or else the one that comes closest.
    chosen = np.lexsort((-size, ~firm, np.where(p < level, 0, p)))[0]
    return found | {
        **dict(zip(SHIFT_SETTING, map(float, grid.settings[chosen]), strict=True)),
        "p_shift": np.nanmin(p),
        "detectable_shift": detectable_shift(shifts, level, pulls) if power else np.nan,
    }


def cases(table: pd.DataFrame, power: bool) -> np.ndarray:
    says = (table.p_beats < table.alpha) & table.reference.notna()
    shows = (table.p_shift < table.alpha) & (table.shift_low > 0)
    rules = {
        "says": says & ~table.doubt.isin(OF_ACCURACY),
        "uncontrolled": (says | shows) & (table.doubt != ""),
        "scores": shows,
        "no-reference": table.reference.isna(),
        "follows": table.p_grid < table.alpha,
        "too-small": table.detectable.isna() & table.detectable_shift.isna() & power,
    }
    return np.select(list(rules.values()), list(rules), "nothing")


def cross_fitted(scores: np.ndarray) -> dict[str, float]:
    """Each group's score in the cell that the other folds like best. Tied cells share."""
    folds, present = np.arange(scores.shape[1]) % FOLDS, ~np.isnan(scores)
    filled, held_out = np.nan_to_num(scores), np.full(scores.shape[1], np.nan)
    with np.errstate(invalid="ignore"):
        for fold in np.unique(folds):
            own = folds == fold
            means = filled[:, ~own].sum(1) / present[:, ~own].sum(1)
            liked = means >= np.fmax.reduce(means) - TIE
            held_out[own] = filled[liked][:, own].sum(0) / present[liked][:, own].sum(0)
    found = pd.Series(held_out).dropna()
    # Each fold helps to choose the others' cell, which can double the variance of their mean.
    spread = np.nan_to_num(found.std()) * np.sqrt(min(len(scores), 2))
    low, high = padded(np.array(found.mean()), spread, np.array(len(found)), PROPORTION)
    return {"cross_fitted": found.mean(), "cross_fitted_low": float(low), "cross_fitted_high": float(high)}
