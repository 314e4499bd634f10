"""One-sided tests of each cell that allow for having searched the whole grid.

Scores are arrays of [arrangement, cell, group]. Arrangement 0 is what was seen, and the others are what could as
well have been seen with no effect. A group takes one arrangement in every cell, which keeps the cells' correlation.
"""

import numpy as np
import pandas as pd

from .intervals import ALPHA

DRAWS = 1999
TIE = 1e-9
# Groups that all agree have no spread to divide by.
LEAST_SPREAD = 1e-6


def draws_for(tests: int) -> int:
    """Enough that a p-value can fall well under the level that is left for one of so many tests."""
    return max(DRAWS, round(5 * tests / ALPHA))


def statistics(scores: np.ndarray, draws: int, studentised: bool) -> np.ndarray:
    """[cell, draw]. Draw 0 is what was seen."""
    size, _, groups = scores.shape
    taken = np.random.default_rng(0).integers(size, size=(groups, draws), dtype=np.int16)
    taken = np.column_stack([np.zeros(groups, np.int16), taken])
    chosen = (taken == np.arange(size)[:, None, None]).reshape(size * groups, -1).astype(float)
    counts, filled = np.maximum((~np.isnan(scores[0])).sum(1, keepdims=True), 1), np.nan_to_num(scores)
    flat = np.hstack(list(filled - filled.mean(0)))
    sums = flat @ chosen
    if not studentised:  # cells with fewer groups are noisier, so they are scaled to count alike
        return sums / np.sqrt(counts)
    variance = np.maximum(flat**2 @ chosen - sums**2 / counts, 0) / np.maximum(counts - 1, 1)
    # One group has no spread of its own, and would outweigh every other cell.
    return sums / np.sqrt(counts * (np.where(counts > 1, variance, sums**2) + LEAST_SPREAD**2))


def tail(null: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The share of `null` that is at least each of `seen`."""
    return 1 - np.searchsorted(np.sort(null), seen - TIE * np.maximum(abs(seen), 1)) / len(null)


def max_p(scores: np.ndarray, draws: int = DRAWS, studentised: bool = True) -> np.ndarray:
    """Each cell's p-value against the best cell of each draw. The smallest is the grid's."""
    found = statistics(scores, draws, studentised)
    return tail(found.max(0), found[:, 0])


def flipped(values: np.ndarray) -> np.ndarray:
    return np.stack([values, -values])


def flip_p(values: np.ndarray, draws: int = DRAWS) -> np.ndarray:
    """For [cell, group] differences that, with no effect, would as likely have had the other sign."""
    return max_p(flipped(values), draws)


def grid_p(samples: pd.Series, cell: list[str]) -> pd.Series:
    """`flip_p` for one grid's `group_means`. `cell` names the index levels that tell its cells apart."""
    table = samples.groupby(level=[*cell, "unit"]).mean().unstack("unit")
    return pd.Series(flip_p(table.to_numpy()), table.index)
