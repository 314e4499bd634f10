"""How far a direction is scaled: by the strength, by the layer's typical norm, or until a KL is met."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from ..engine.adapters import Adapter
from ..engine.engine import Engine
from ..engine.shipped.solving import solve_rows
from ..engine.tokens import Prompt, encode
from ..storage import digest
from ..trial import Injection, MatchedTrial, Trial

FROM_THE_USERS_TURN = Injection("", "text", "onward")
FIRST_GUESS = 0.3  # of the typical norm


@dataclass(frozen=True)
class Direction:
    key: str  # a hash of the vector
    vector: np.ndarray = field(compare=False)

    @classmethod
    def of(cls, vector: np.ndarray) -> "Direction":
        return cls(digest(vector.tobytes()), vector)


class Dose(NamedTuple):
    """`direction` is injected in place of `concept`: at its scale or, with `same_kl`, at its KL."""

    layer: int
    strength: float
    concept: Direction
    direction: Direction
    same_kl: bool = False


class Scale(NamedTuple):
    value: float
    target_kl: float | None = None
    matched_kl: float | None = None


def kl_row(prompt: Prompt, layer: int, edits: Iterable[Any] = (), reference: Prompt | None = None) -> dict[str, Any]:
    """A row that asks for nothing but the KL."""
    ids = {"ids": prompt.ids, "reference": (reference or prompt).ids}
    return {**ids, "layer": layer, "edits": tuple(edits), "stems": ((),), "picks": ()}


def calibration_rows(engine: Engine, layer: int, direction: Direction, scale: float) -> list[dict[str, Any]]:
    return [
        kl_row(prompt, layer, [(prompt.positions(FROM_THE_USERS_TURN), direction.key, scale, False)])
        for prompt in engine.calibration
    ]


def tensors(directions: Iterable[Direction]) -> dict[str, torch.Tensor]:
    return {direction.key: torch.tensor(direction.vector) for direction in set(directions)}


class Doser:
    """KL is always solved on the base model, so that an adapter meets the same injections as its base."""

    def __init__(self, engine: Engine, kind: str) -> None:
        self._engine, self._kind = engine, kind
        self._solved: dict[Dose, Scale] = {}  # concepts' own doses, which recur from group to group

    def scales(self, doses: Iterable[Dose]) -> dict[Dose, Scale]:
        own = {dose: Dose(dose.layer, dose.strength, dose.concept, dose.concept) for dose in doses}
        if self._kind == "kl":
            new = [dose for dose in dict.fromkeys(own.values()) if dose.strength and dose not in self._solved]
            starts = {
                dose: self._by_norm(dose.layer, math.copysign(FIRST_GUESS, dose.strength), dose.concept) for dose in new
            }
            self._solved |= self._solve(starts, like_concept=False)
        found = {dose: self._own_scale(original) for dose, original in own.items()}
        starts = {dose: scale.value for dose, scale in found.items() if dose.same_kl and dose.strength}
        return found | self._solve(starts, like_concept=True)

    def _own_scale(self, dose: Dose) -> Scale:
        if self._kind == "raw" or not dose.strength:
            return Scale(dose.strength)
        if self._kind == "norm":
            return Scale(self._by_norm(dose.layer, dose.strength, dose.concept))
        return self._solved[dose]

    def _by_norm(self, layer: int, strength: float, direction: Direction) -> float:
        return strength * self._engine.survey.stream["norms"][layer] / float(np.linalg.norm(direction.vector))

    def _solve(self, starts: dict[Dose, float], like_concept: bool) -> dict[Dose, Scale]:
        problems = [
            {
                "rows": calibration_rows(self._engine, dose.layer, dose.direction, start),
                "like": calibration_rows(self._engine, dose.layer, dose.concept, start) if like_concept else [],
                "target": abs(dose.strength),
            }
            for dose, start in starts.items()
        ]
        used = [direction for dose in starts for direction in (dose.concept, dose.direction)]
        return dict(zip(starts, self._solutions(problems, list(starts.values()), used, None), strict=True))

    def match(self, wanted: list[tuple[MatchedTrial, Dose]], adapter: Adapter | None) -> list[Scale]:
        """Scales at which injecting into each trial's `original` moves the output as far as its `edited` does."""
        keys = [(trial.original, trial.edited, trial.injections[0], dose) for trial, dose in wanted]
        distinct = list(dict.fromkeys(keys))
        problems, starts = [], []
        for original_text, edited_text, injection, dose in distinct:
            original, edited = (encode(self._engine.subject, Trial(text)) for text in (original_text, edited_text))
            starts.append(self._by_norm(dose.layer, FIRST_GUESS, dose.direction))
            row = kl_row(original, dose.layer, [(original.positions(injection), dose.direction.key, starts[-1], False)])
            problems.append({"rows": [row], "like": [kl_row(edited, dose.layer, reference=original)]})
        solved = self._solutions(problems, starts, [dose.direction for _, dose in wanted], adapter)
        scales = dict(zip(distinct, solved, strict=True))
        return [scales[key] for key in keys]

    def _solutions(
        self, problems: list[Any], starts: list[float], used: list[Direction], adapter: Adapter | None
    ) -> list[Scale]:
        if not problems:
            return []
        solved = self._engine.gather(solve_rows, problems, directions=tensors(used), adapter=adapter)
        return [
            Scale(start * found["factor"], found["target"], found["kl"] if math.isfinite(found["kl"]) else None)
            for start, found in zip(starts, solved, strict=True)
        ]
