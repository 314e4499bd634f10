"""Vectors under the keys by which edits name them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ..storage import digest


@dataclass(frozen=True)
class Direction:
    key: str  # a hash of the vector; or the name of a seeded draw, which has none
    vector: Any = field(default=None, compare=False)

    @classmethod
    def of(cls, values: Any) -> "Direction":
        vector = np.array(values.detach().float().cpu() if isinstance(values, torch.Tensor) else values, np.float32)
        vector.flags.writeable = False  # users' functions get it, and its key must stay true
        return cls(digest(vector.tobytes(), *vector.shape[:-1]), vector)


def tensors(directions: Iterable[Direction]) -> dict[str, torch.Tensor]:
    """What a job takes as its `directions`."""
    return {one.key: torch.tensor(one.vector) for one in set(directions) if one.vector is not None}
