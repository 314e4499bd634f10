"""Vectors that are a function of a seed, so that they need be neither sent nor stored."""

from __future__ import annotations

import numpy as np

MOST_DROPPED = 0.99


def is_draw(direction: str) -> bool:
    return ":" in direction


def is_dropout(direction: str) -> bool:
    return direction.startswith("dropout:")


def drawn(direction: str, scale: float, offset: int) -> np.ndarray:
    """The scaled vector of `normal:WIDTH:SEED` or `dropout:WIDTH:SEED` at an edit's `offset`-th token."""
    kind, width, seed = direction.split(":")
    # NumPy promises never to change this generator's stream, which stored trials rely on.
    rng = np.random.RandomState([int(seed[:8], 16), int(seed[8:], 16), offset])
    if kind == "normal":
        return (scale * rng.standard_normal(int(width))).astype(np.float32)
    rate = min(scale, MOST_DROPPED)
    return ((rng.random_sample(int(width)) >= rate) / (1 - rate)).astype(np.float32)
