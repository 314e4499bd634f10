"""Pieces of a forward pass's input that the fast and plain paths both need."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import torch

Row = dict[str, Any]
Options = dict[str, Any]
Results = Iterator[tuple[int, Any]]
REPLY = -1  # stands for every position after the prompt


def marks(row: Row) -> dict[int, tuple[tuple[str, float], ...]]:
    """The (direction, scale) pairs that are added at each position."""
    found: dict[int, tuple[tuple[str, float], ...]] = {}
    for positions, direction, scale, through_reply in row["edits"]:
        for position in (*positions, REPLY) if through_reply else positions:
            found[position] = (*found.get(position, ()), (direction, scale))
    return found


def edit(layer: int, places: list[tuple[int, int, Any]], options: Options) -> dict[str, Any]:
    """What `inject` takes, from (row, position, marks). Overlapping injections are summed first."""
    directions = options["directions"]
    sums: dict[Any, Any] = {
        added: sum(scale * directions[direction] for direction, scale in added)
        for added in {added for _, _, added in places}
    }
    vectors = [sums[added] for _, _, added in places]
    return {
        "layer": layer,
        "rows": torch.tensor([row for row, _, _ in places], dtype=torch.long),
        "positions": torch.tensor([position for _, position, _ in places], dtype=torch.long),
        "vectors": torch.stack(vectors) if vectors else torch.zeros(0, options["width"]),
    }


def accepts(model: Any, argument: str) -> bool:
    return argument in inspect.signature(type(model._module).forward).parameters


def cache_name(model: Any) -> str:
    """transformers 5.27 renamed the argument, and a server's version can differ from the client's."""
    return "cache" if accepts(model, "cache") else "past_key_values"


def at_kept(logits: torch.Tensor, inputs: dict[str, Any]) -> torch.Tensor:
    """Models with their own code may ignore `logits_to_keep`."""
    keep = inputs["logits_to_keep"]
    return logits if logits.shape[1] == len(keep) else logits[:, keep]


def within_budget(items: Iterable[Any], sizes: Iterable[int], budget: int) -> Iterator[list[Any]]:
    """Consecutive items whose sizes add up to `budget` at most, and always at least one."""
    batch, total = [], 0  # type: list[Any], int
    for item, size in zip(items, sizes, strict=True):
        if batch and total + size > budget:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def fits(row: Row, options: Options, extra: int) -> bool:
    """A packed mask knows nothing of sliding windows, so the row must not be long enough to meet one."""
    return max(len(row["ids"]), len(row.get("reference", ()))) + extra <= options["window"]
