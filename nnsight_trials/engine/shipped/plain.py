"""The plain path: one full forward pass per sequence. It is the reference, and works on any architecture."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from .contexts import score
from .inputs import REPLY, Options, Row, at_kept, edit, marks, within_budget

Sequence = tuple[Row, tuple[int, ...]]  # a row, and tokens that follow its prompt


def padded(sequences: list[Any], keep: list[int]) -> dict[str, Any]:
    """Padding goes on the right, where no causal model can see it."""
    width = max(len(ids) for ids in sequences)
    return {
        "input_ids": torch.tensor([[*ids, *[ids[-1]] * (width - len(ids))] for ids in sequences]),
        "attention_mask": torch.tensor([[1] * len(ids) + [0] * (width - len(ids)) for ids in sequences]),
        "position_ids": torch.arange(width).repeat(len(sequences), 1),
        # A list, because nnsight moves a tensor to the first GPU, and the last block may be on another.
        "logits_to_keep": keep,
        "use_cache": False,
    }


def forward(model: Any, sequences: list[Sequence], options: Options) -> list[dict[str, torch.Tensor]]:
    """One batch at one layer. Each result starts at the prompt's last token and runs to the sequence's."""
    places, reads = [], []
    for number, (row, tail) in enumerate(sequences):
        added, end = marks(row), len(row["ids"])
        if reply := added.pop(REPLY, None):
            added |= dict.fromkeys(range(end, end + len(tail)), reply)
        places += [(number, position, value) for position, value in added.items()]
        reads.append(range(end - 1, end + len(tail)))
    keep = sorted(set().union(*reads))
    inputs = padded([(*row["ids"], *tail) for row, tail in sequences], keep)
    batch = {"inputs": inputs, **edit(sequences[0][0]["layer"], places, options)}
    if options["context"]:
        found = {"logits": options["context"](model, batch)}
    else:
        found = score(model, {**batch, "known": [], "probe": options["probe"]})
    found = {name: at_kept(values, inputs) for name, values in found.items()}
    return [
        {name: values[number, [keep.index(position) for position in positions]] for name, values in found.items()}
        for number, positions in enumerate(reads)
    ]


def forward_all(model: Any, sequences: list[Sequence], options: Options) -> Iterator[dict[str, torch.Tensor]]:
    for _, run in itertools.groupby(sequences, lambda sequence: sequence[0]["layer"]):
        same_layer = list(run)
        sizes = [len(row["ids"]) + len(tail) for row, tail in same_layer]
        for batch in within_budget(same_layer, sizes, 2 * options["batch_tokens"]):
            yield from forward(model, batch, options)
