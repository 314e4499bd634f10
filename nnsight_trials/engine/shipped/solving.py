"""The job that solves for the scale at which a direction moves the output by a given KL."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

from .draws import MOST_DROPPED, is_dropout
from .inputs import Results
from .scoring import score_rows

if TYPE_CHECKING:
    from ..rows import Options, Row

TOLERANCE = 0.01
MAX_ROUNDS = 14
MAX_STEP = math.log(4)
TINY = 1e-12


def solve_rows(model: Any, problems: list[Any], options: Options) -> Results:
    """Rescale each problem's `rows` until their mean KL is its `target`, or that of its `like` rows."""
    measured = mean_kls(model, [problem["like"] for problem in problems], options)
    targets = [kl if problem["like"] else problem["target"] for problem, kl in zip(problems, measured, strict=True)]
    tried: list[list[tuple[float, float]]] = [[] for _ in problems]  # (log factor, log of KL over target)
    guesses = dict.fromkeys(range(len(problems)), 0.0)
    while guesses:
        scaled = [rescaled(problems[number]["rows"], math.exp(guess)) for number, guess in guesses.items()]
        for number, kl in zip(list(guesses), mean_kls(model, scaled, options), strict=True):
            target = max(targets[number], TINY)
            tried[number].append((guesses[number], math.log(max(kl, TINY) / target)))
            rate = dropout_rate(problems[number]["rows"])
            if abs(tried[number][-1][1]) < TOLERANCE or len(tried[number]) == MAX_ROUNDS:
                # Where the KL jumps past its target, the last rates are so alike that rounding would choose.
                best, error = closest(tried[number], TOLERANCE if rate else 0)
                del guesses[number]
                yield number, {"factor": math.exp(best), "kl": target * math.exp(error), "target": target}
            elif rate:
                guesses[number] = bisected(tried[number], math.log(MOST_DROPPED / rate))
            else:
                guesses[number] = interpolated(tried[number])


def dropout_rate(rows: list[Row]) -> float:
    return max((edit["scale"] for row in rows for edit in row["edits"] if is_dropout(edit["direction"])), default=0)


def closest(points: list[tuple[float, float]], slack: float) -> tuple[float, float]:
    """The point that met the target, or else the first within `slack` of the nearest."""
    least = min(abs(error) for _, error in points)
    bound = least if least < TOLERANCE else least + slack
    return next(point for point in points if abs(point[1]) <= bound)


def bisected(points: list[tuple[float, float]], ceiling: float) -> float:
    """A guess from nothing but whether each KL was too high or too low.

    The least change in dropout's rate can zero other elements. Interpolating would carry the KLs' rounding errors into
    the rate, so that the edit would differ with the batch and the machine.
    """
    too_high = {guess: error > 0 for guess, error in sorted(points)}
    gaps = list(itertools.pairwise(too_high))
    if crossings := [(low, high) for low, high in gaps if too_high[low] != too_high[high]]:
        return sum(crossings[0]) / 2
    if not any(too_high.values()):
        if max(too_high) < ceiling:
            return min(max(too_high) + MAX_STEP, ceiling)
        if gaps:  # the highest rate falls short, but the KL may peak below it
            return sum(max(gaps, key=lambda gap: math.exp(gap[1]) - math.exp(gap[0]))) / 2
    return min(too_high) - MAX_STEP


def interpolated(points: list[tuple[float, float]]) -> float:
    """KL is close to a power of the scale, so work in logarithms: interpolate if possible, else step."""
    last, error = points[-1]
    across = [point for point in points if (point[1] > 0) != (error > 0)]
    if across:
        other, other_error = min(across, key=lambda point: abs(point[0] - last))
        # Staying off the ends keeps the bracket shrinking where the curve bends.
        return last + (other - last) * min(max(error / (error - other_error), 0.05), 0.95)
    slope = (error - points[-2][1]) / (last - points[-2][0]) if len(points) > 1 else 2.0
    return last + min(max(-error / max(slope, 0.3), -MAX_STEP), MAX_STEP)


def rescaled(rows: list[Row], factor: float) -> list[Row]:
    return [{**row, "edits": tuple({**edit, "scale": edit["scale"] * factor} for edit in row["edits"])} for row in rows]


def mean_kls(model: Any, sets: list[list[Row]], options: Options) -> list[float]:
    owners = [number for number, rows in enumerate(sets) for _ in rows]
    means = [0.0] * len(sets)
    for place, result in score_rows(model, [row for rows in sets for row in rows], options):
        # An overflow means that the scale is far too large.
        means[owners[place]] += (result["kl"] if result["finite"] else 1e6) / len(sets[owners[place]])
    return means
