"""The job that solves for the scale at which a direction moves the output by a given KL."""

from __future__ import annotations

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
            best, error = min(tried[number], key=lambda point: abs(point[1]))
            done = abs(error) < TOLERANCE or len(tried[number]) == MAX_ROUNDS
            guess = None if done else next_guess(tried[number], problems[number]["rows"])
            if guess is None:
                del guesses[number]
                yield number, {"factor": math.exp(best), "kl": target * math.exp(error), "target": target}
            else:
                guesses[number] = guess


def next_guess(points: list[tuple[float, float]], rows: list[Row]) -> float | None:
    """The next log factor, or None if dropout falls short at its highest rate."""
    rates = [edit["scale"] for row in rows for edit in row["edits"] if is_dropout(edit["direction"])]
    if not any(rates):
        return interpolated(points)
    guess = min(bisected(points), math.log(MOST_DROPPED / max(rates)))
    return None if guess == points[-1][0] else guess


def bisected(points: list[tuple[float, float]]) -> float:
    """A guess from nothing but whether each KL was too high or too low.

    The least change in dropout's rate can zero other elements. Interpolating would carry the KLs' rounding errors into
    the rate, so that the edit would differ with the batch and the machine.
    """
    last, error = points[-1]
    across = [guess for guess, other_error in points if (other_error > 0) != (error > 0)]
    return (last + across[-1]) / 2 if across else last - math.copysign(MAX_STEP, error)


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
