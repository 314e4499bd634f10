"""Whether an effect is more than a pull in one fixed direction, whose strength depends on the injection's place.

An injection pulls the scores towards a common value, and harder from some places than from others. Where the two
patterns happen to agree, the right answer gains. A table of moves, by place and choice, then has rank one.
"""

from dataclasses import dataclass

import numpy as np

from .intervals import ALPHA
from .searches import flipped, max_p, normal_t_values, normal_totals


def level_for(cells: int) -> float:
    """In one cell the two tests are the same. These levels keep even a faint pull under 7% in simulation."""
    return ALPHA / (2 if cells == 1 else 3)


def kept_share(choices: int) -> float:
    """Of a real shift. The mean, flattening and the pull each take one of its directions."""
    return (choices - 3) / (choices - 2) if choices > 3 else 1.0


@dataclass(frozen=True)
class Moves:
    """[cell, unit, place, choice] moves of the scores, without flattening. NaN where a unit has no trials."""

    table: np.ndarray

    def beyond_a_pull(self, draws: int) -> np.ndarray:
        """Per cell, whether the shift that is left passes a grid-wide test: by its steadiness, or by its size."""
        left = flipped(self.left())
        p = np.minimum(max_p(left, draws, normal_t_values), max_p(left, draws, normal_totals))
        return p < level_for(len(p))

    def left(self) -> np.ndarray:
        """[cell, unit] shifts, without the direction in which the places differ most.

        The direction comes from the other units. Three choices leave only one, so there it stays.
        """
        moves, width = self.table - self.table.mean(2, keepdims=True), self.table.shape[2]
        whole = np.trace(moves, axis1=2, axis2=3)
        if width == 3:
            return whole
        others = np.nansum(moves, 1, keepdims=True) - np.nan_to_num(moves)
        main = np.linalg.svd(others)[2][:, :, 0]
        return whole - np.einsum("cup,cupq,cuq->cu", main, moves, main)


def moves_of(turns: np.ndarray, cell: np.ndarray, unit: np.ndarray, target: np.ndarray, cells: int) -> Moves:
    """From each trial's `turns`, which start at its right choice, `target`."""
    width = turns.shape[1]
    sums, counts = np.zeros((cells, unit.max() + 1, width, width)), np.zeros((cells, unit.max() + 1, width, 1))
    np.add.at(sums, (cell, unit, target), np.take_along_axis(turns, (np.arange(width) - target[:, None]) % width, 1))
    np.add.at(counts, (cell, unit, target), 1)
    return Moves(sums / np.where(counts > 0, counts, np.nan))
