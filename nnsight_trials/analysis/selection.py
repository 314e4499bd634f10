"""The best cell of a grid: as the six-task study picks it, and corrected for having searched."""

import numpy as np
import pandas as pd
from scipy import stats

from .estimates import accuracy_by
from .frame import GRID, GROUP, SETTING, scorable
from .intervals import ALPHA, POWER, intervals

PERMUTATIONS = 1999
FOLDS = 5
TIE = 1e-9
COLUMNS = [*GRID, *SETTING, "accuracy", "ci_low", "ci_high", "reference", "cross_fitted", "cross_fitted_low",
           "cross_fitted_high", "p_grid", "detectable", "cells", "groups"]  # fmt: skip


def best_cells(records: pd.DataFrame) -> pd.DataFrame:
    """One row per subject, task and control.

    `accuracy` is the best cell's, and is optimistic. `cross_fitted` selects on some groups and scores on
    the others. `p_grid` allows for the whole search. `detectable` is the smallest rise over the reference,
    in one cell, that this grid would find four times in five.
    """
    columns = [
        *GRID,
        *SETTING,
        *GROUP,
        "rotation",
        "group_size",
        "hit",
        "answer",
        "expected",
        "reference",
        "draw",
        "injected",
    ]
    grids = scorable(records)[columns].groupby(GRID)
    return pd.DataFrame([dict(zip(GRID, key, strict=True)) | summary(grid) for key, grid in grids], columns=COLUMNS)


def summary(grid: pd.DataFrame) -> dict[str, float]:
    if grid.control.iloc[0] == "text":  # nothing is injected, so all its cells are the same trials
        grid = (
            grid.drop_duplicates([*GROUP, "rotation"]).assign(**grid[SETTING].iloc[0].to_dict()).astype({"layer": int})
        )
    table = accuracy_by(grid, SETTING)
    best = table.loc[[table.accuracy.round(9).idxmax()]].reset_index().iloc[0]
    shifted = shifted_scores(grid)
    observed, reference = shifted[0], float(grid.reference.mean())
    fitted = intervals(
        pd.Series(cross_fitted(observed)).set_axis(pd.Index([0] * observed.shape[1], name="all")), ["all"]
    ).iloc[0]
    # Shifts compare answers with other expected answers, which needs a grader that names its answer so.
    comparable = (grid.answer.astype(str) == grid.expected.astype(str))[grid.hit == 1].all()
    permutable = comparable and len(shifted) > 1 and grid.groupby(GROUP).expected.nunique().min() > 1
    return {
        **best[[*SETTING, "accuracy", "ci_low", "ci_high", "groups"]].to_dict(),
        "reference": reference,
        "cross_fitted": fitted.estimate,
        "cross_fitted_low": fitted.ci_low,
        "cross_fitted_high": fitted.ci_high,
        "p_grid": permutation_p(shifted) if permutable else binomial_p(observed, reference),
        "detectable": detectable(observed, reference, len(shifted)),
        "cells": len(table),
    }


def shifted_scores(grid: pd.DataFrame) -> np.ndarray:
    """[shift, cell, group]: the group's score if its right answers were moved round by `shift` places.

    Shifts, unlike free shuffles, keep a group's trials dependent. In `closed-set`, a model that merely
    likes one word is right on all five rotations or on none.
    """
    cell, group = (grid.groupby(keys).ngroup().to_numpy() for keys in (SETTING, GROUP))
    shape, rotation = (cell.max() + 1, group.max() + 1), grid.rotation.to_numpy()
    counts = np.zeros(shape)
    np.add.at(counts, (cell, group), 1)
    size = int(rotation.max()) + 1
    whole = (counts[counts > 0] == size).all()
    labels = grid.expected.cat.categories
    answer = labels.get_indexer(grid.answer.cat.categories)[grid.answer.cat.codes]
    expected = np.zeros((shape[1], size), dtype=int)
    expected[group, rotation] = grid.expected.cat.codes
    found = np.zeros((size if whole else 1, *shape))
    for shift, sums in enumerate(found):
        np.add.at(sums, (cell, group), answer == expected[group, (rotation + shift) % size] if shift else grid.hit)
    return found / np.where(counts > 0, counts, np.nan)


def permutation_p(shifted: np.ndarray) -> float:
    """The max statistic. A group takes one shift in every cell, which keeps the cells' correlation."""
    size, _, groups = shifted.shape
    draws = np.random.default_rng(0).integers(size, size=(groups, PERMUTATIONS), dtype=np.int16)
    counts, filled = (~np.isnan(shifted[0])).sum(1, keepdims=True), np.nan_to_num(shifted)
    # Cells with fewer groups are noisier, so they are scaled to count alike.
    centred = (filled - filled.mean(0)) / np.sqrt(counts)
    null = sum(centred[shift] @ (draws == shift) for shift in range(size))
    return (1 + int((np.max(null, axis=0) >= centred[0].sum(1).max() - TIE).sum())) / (1 + PERMUTATIONS)


def binomial_p(observed: np.ndarray, reference: float) -> float:
    """For groups with nothing to shift: each cell's binomial tail, with Bonferroni's correction."""
    tails = stats.binom.sf(np.floor(np.nansum(observed, 1) + TIE) - 1, (~np.isnan(observed)).sum(1), reference)
    return float(np.minimum(tails.min() * len(observed), 1))


def cross_fitted(observed: np.ndarray) -> np.ndarray:
    """Each group's score in the cell that the other folds like best. Tied cells share."""
    folds = np.arange(observed.shape[1]) % FOLDS
    held_out = np.full(observed.shape[1], np.nan)
    for fold in np.unique(folds):
        means = pd.DataFrame(observed[:, folds != fold]).mean(axis=1)
        held_out[folds == fold] = pd.DataFrame(observed[means >= means.max() - TIE][:, folds == fold]).mean()
    return held_out


def detectable(observed: np.ndarray, reference: float, size: int) -> float:
    """A normal approximation. The variance is the larger of the groups' own and that of independent trials."""
    groups = (~np.isnan(observed)).sum(1).min()
    if not len(observed) * reference**groups <= ALPHA:  # even a perfect score could be luck
        return np.nan
    seen = np.nan_to_num(pd.DataFrame(observed).var(axis=1).mean())
    rises = np.linspace(0, 1 - reference, 1001)

    def error(accuracy: np.ndarray | float) -> np.ndarray:
        return np.sqrt(np.maximum(accuracy * (1 - accuracy) / size, seen) / groups)

    needed = stats.norm.isf(ALPHA / len(observed)) * error(reference) + stats.norm.ppf(POWER) * error(reference + rises)
    return float(rises[rises >= needed].min()) if (rises >= needed).any() else np.nan
