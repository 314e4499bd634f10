"""The jobs that read clean activations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from .anatomy import residual
from .contexts import forward
from .inputs import LONGEST_FAST, Results, fits, within_budget
from .plain import padded
from .tree import Tree, add_prompt, clean_pass

if TYPE_CHECKING:
    from ..rows import Place, Row


def read_last_tokens(model: Any, rows: list[Row], options: Any) -> Results:
    """The outputs of `options["layers"]` at each row's last token, as [layers, width]."""
    layers = options["layers"]
    fast = bool(options["fast_places"]) and all(fits(row, options, 0) for row in rows)
    budget = min(8 * options["batch_tokens"], 2 * LONGEST_FAST) if fast else 2 * options["batch_tokens"]
    for numbers in within_budget(range(len(rows)), [len(row["ids"]) for row in rows], budget):
        prompts = [rows[number]["ids"] for number in numbers]
        if fast:
            tree: Tree = {}
            at = [0] * len(prompts), [add_prompt(tree, ids, {})[-1] for ids in prompts]
            outputs = clean_pass(model, tree, [], layers, options)["outputs"]
        else:
            at = list(range(len(prompts))), [len(ids) - 1 for ids in prompts]
            outputs = forward(model, padded(prompts, [0]), {}, {(layer, "block") for layer in layers})["outputs"]
        values = torch.stack([residual(outputs[layer, "block"])[at].float().cpu() for layer in layers], 1)
        yield from zip(numbers, [value.clone() for value in values], strict=True)


def outputs_at(model: Any, prompts: list[Any], places: list[Place]) -> list[torch.Tensor]:
    """Each place's output at every token of the prompts, as [tokens, width]."""
    inputs = padded(prompts, [0])
    outputs = forward(model, inputs, {}, set(places))["outputs"]
    streams = [residual(outputs[place]) for place in places]
    for (_, site), stream in zip(places, streams, strict=True):
        if stream.shape[:-1] != inputs["input_ids"].shape:
            raise ValueError(f"its {site}s output {list(stream.shape)}, not [batch, tokens, width]")
    return [stream[inputs["attention_mask"].bool()] for stream in streams]


def typical_norm(tokens: torch.Tensor) -> float:
    return float(tokens.cpu().float().norm(dim=-1).quantile(0.5))


def measure_stream(model: Any, prompts: list[Any], depth: int) -> dict[str, Any]:
    """Each block's median token norm, and its first token, which is the attention sink."""
    streams = outputs_at(model, prompts, [(layer, "block") for layer in range(depth)])
    return {
        "norms": [typical_norm(stream) for stream in streams],
        "sinks": torch.stack([stream[0].float().cpu() for stream in streams]),
        "devices": len({stream.device for stream in streams}),
        "width": streams[0].shape[-1],
        "dtype": str(streams[0].dtype).removeprefix("torch."),
    }
