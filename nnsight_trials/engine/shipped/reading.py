"""The jobs that read clean activations."""

from __future__ import annotations

from typing import Any

import torch

from .contexts import read, residual
from .inputs import Options, Results, Row, fits, within_budget
from .plain import padded
from .tree import Tree, add_prompt, clean_pass


def read_last_tokens(model: Any, rows: list[Row], options: Options) -> Results:
    """The outputs of `options["layers"]` at each row's last token, as [layers, width]."""
    layers = options["layers"]
    fast = bool(options["fast_layers"]) and all(fits(row, options, 0) for row in rows)
    sizes = [len(row["ids"]) for row in rows]
    for numbers in within_budget(range(len(rows)), sizes, (8 if fast else 2) * options["batch_tokens"]):
        prompts = [rows[number]["ids"] for number in numbers]
        if fast:
            tree: Tree = {}
            at = [0] * len(prompts), [add_prompt(tree, ids, {})[-1] for ids in prompts]
            outputs = clean_pass(model, tree, [0], layers, options)["outputs"]
        else:
            at = list(range(len(prompts))), [len(ids) - 1 for ids in prompts]
            outputs, _ = read(model, padded(prompts, [0]), layers)
        values = torch.stack([residual(outputs[layer])[at].float().cpu() for layer in layers], 1)
        yield from zip(numbers, [value.clone() for value in values], strict=True)


def measure_stream(model: Any, prompts: list[Any], depth: int) -> dict[str, Any]:
    """Each layer's median token norm, and its first token, which is the attention sink."""
    inputs = padded(prompts, [0])
    outputs, _ = read(model, inputs, list(range(depth)))
    streams = [residual(outputs[layer]).cpu() for layer in range(depth)]
    if any(stream.shape[:-1] != inputs["input_ids"].shape for stream in streams):
        raise ValueError(f"its blocks output {list(streams[0].shape)}, not [batch, tokens, width]")
    real = inputs["attention_mask"].bool()
    return {
        "norms": [float(stream[real].float().norm(dim=-1).quantile(0.5)) for stream in streams],
        "sinks": torch.stack([stream[0, 0].float() for stream in streams]),
        "dtype": str(streams[0].dtype).removeprefix("torch."),
    }
