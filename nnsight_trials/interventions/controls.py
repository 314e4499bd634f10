"""Directions that stand in for a concept's vector. Each keeps the norm of the vector that it replaces."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..spans import MARKS, span, unmark
from ..storage import digest
from ..trial import MatchedTrial, Trial

KL_MATCHED = "random-kl"


def applies(control: str, outlier: bool, trials: Sequence[Trial]) -> bool:
    if control == "text":
        # Written words cannot be stronger or weaker, or be matched by KL.
        graded = any(len({injection.weight for injection in trial.injections}) > 1 for trial in trials)
        return not graded and not any(isinstance(trial, MatchedTrial) for trial in trials)
    return not control.startswith("angle" if outlier else "geometry")


def control_directions(
    control: str, concepts: Sequence[str], vectors: Sequence[np.ndarray], seed: object
) -> list[np.ndarray]:
    """A direction for each of a trial's injections. `seed` names the group, so its rotations share draws."""
    if control == "concept":
        return list(vectors)
    kind, _, angle = control.partition("-")
    width = len(vectors[0])
    if kind == "geometry":
        units = list(geometry(_rng(seed, kind), len(vectors), width, float(angle)))
    else:
        draws = [_unit(_rng(seed, kind, concept).standard_normal(width)) for concept in concepts]
        units = draws if kind == "random" else [tilted(v, u, float(angle)) for v, u in zip(vectors, draws, strict=True)]
    return [(unit * np.linalg.norm(v)).astype(np.float32) for unit, v in zip(units, vectors, strict=True)]


def tilted(vector: np.ndarray, draw: np.ndarray, degrees: float) -> np.ndarray:
    along = _unit(vector.astype(np.float64))
    across = _unit(draw - (draw @ along) * along)
    return math.cos(math.radians(degrees)) * along + math.sin(math.radians(degrees)) * across


def geometry(rng: np.random.Generator, count: int, width: int, degrees: float) -> np.ndarray:
    """Unit vectors at one pairwise angle, then a last that is orthogonal to them all."""
    basis, upper = np.linalg.qr(rng.standard_normal((width, count + 1)))
    shared, *own, outlier = (basis * np.sign(np.diag(upper))).T
    cosine = math.cos(math.radians(degrees))
    return np.stack([*(math.sqrt(cosine) * shared + math.sqrt(1 - cosine) * axis for axis in own), outlier])


def written(trial: Trial, template: str) -> Trial:
    """The `text` control: each concept is written into its span, and nothing is injected."""

    def rewrite(marked: str) -> str:
        for injection in trial.injections:
            if MARKS[0] + injection.span + MARKS[1] in marked:
                text, spans = unmark(marked)
                inside = text[slice(*spans[injection.span])]
                filled = template.format(text=inside, concept=injection.concept)
                marked = marked.replace(span(injection.span, inside), span(injection.span, filled))
        return marked

    turns = [rewrite(turn) for turn in trial.turns]
    system = trial.system and rewrite(trial.system)
    return replace(trial, prompt=turns, system=system, prefill=rewrite(trial.prefill), injections=())


def _rng(*seed: object) -> np.random.Generator:
    return np.random.default_rng(int(digest(seed), 16))


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
