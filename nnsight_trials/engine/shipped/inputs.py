"""What the fast and plain paths both need to know about a pass and its size."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from ..rows import Options, Row

Results = Iterator[tuple[int, Any]]
# A packed mask grows with the square of its tokens, and the cache holds every block's keys.
LONGEST_FAST = 2048


def accepts(model: Any, argument: str) -> bool:
    return argument in inspect.signature(type(model._module).forward).parameters


def cache_name(model: Any) -> str:
    """transformers 5.27 renamed the argument, and a server's version can differ from the client's."""
    return "cache" if accepts(model, "cache") else "past_key_values"


def at_kept(logits: torch.Tensor, inputs: dict[str, Any]) -> torch.Tensor:
    """Models with their own code may ignore `logits_to_keep`."""
    keep = inputs["logits_to_keep"]
    return logits if logits.shape[1] == len(keep) else logits[:, keep]


def additive(visible: torch.Tensor, options: Options) -> torch.Tensor:
    """The kind of mask that every attention kernel takes."""
    dtype = getattr(torch, str(options["dtype"]))
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)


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
    return max(len(row["ids"]), len(row.get("reference", ()))) + extra <= min(options["window"], LONGEST_FAST)
