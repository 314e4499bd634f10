"""The fast path: many rows as one tree of tokens, in which whatever they share is computed once.

A node is a token, its parent and what is injected there. The nodes run as one packed sequence, each
attending to its ancestors alone. A clean pass covers the prompts. An injected pass then covers only the
nodes at or below an edit, and only the blocks above the edited one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from .contexts import read, replaced, residual
from .inputs import REPLY, Options, Row, at_kept, cache_name, edit, marks

Tree = dict[tuple[int, int, Any], int]  # (parent, token, marks) to node number; parents come first
ROOT = -1


def add_prompt(tree: Tree, ids: Any, added: dict[int, Any]) -> list[int]:
    """Add a prompt, and return its nodes."""
    path, node = [], ROOT
    for position, token in enumerate(ids):
        node = tree.setdefault((node, token, added.get(position, ())), len(tree))
        path.append(node)
    return path


def add_row(tree: Tree, row: Row, added: dict[int, Any]) -> list[int]:
    """Add a prompt and its stems, and return the node at which each stem ends."""
    ends = {(): add_prompt(tree, row["ids"], added)[-1]}
    for stem in row["stems"][1:]:
        ends[stem] = tree.setdefault((ends[stem[:-1]], stem[-1], added.get(REPLY, ())), len(tree))
    return list(ends.values())


def ancestry(tree: Tree) -> np.ndarray:
    visible = np.eye(len(tree), dtype=bool)
    for node, (parent, _, _) in enumerate(tree):
        if parent != ROOT:
            visible[node] |= visible[parent]
    return visible


def packed(tree: Tree, visible: np.ndarray, fresh: np.ndarray, keep: Any, options: Options) -> dict[str, Any]:
    """Inputs that run the `fresh` nodes, on top of a cache of the others."""
    order = np.concatenate([np.flatnonzero(~fresh), np.flatnonzero(fresh)])
    hidden = torch.from_numpy(~visible[fresh][:, order])
    dtype = getattr(torch, options["dtype"])
    mask = torch.zeros(hidden.shape, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)
    return {
        "input_ids": torch.tensor([token for _, token, _ in tree])[None, torch.from_numpy(fresh)],
        "position_ids": torch.from_numpy(visible[fresh].sum(1) - 1)[None],
        "attention_mask": mask[None, None],
        "logits_to_keep": (np.cumsum(fresh)[keep] - 1).tolist(),
    }


def clean_pass(model: Any, tree: Tree, keep: list[int], layers: list[int], options: Options) -> dict[str, Any]:
    """Run the whole tree, for its logits at the nodes in `keep`, its cache, and the outputs of `layers`."""
    inputs = packed(tree, ancestry(tree), np.ones(len(tree), dtype=bool), keep, options)
    name = cache_name(model)
    # Without a config, the cache keeps every key, even in a sliding-window block.
    outputs, result = read(model, {**inputs, name: DynamicCache(), "use_cache": True}, layers)
    return {
        "tree": tree,
        "outputs": outputs,
        "logits": dict(zip(keep, at_kept(result.logits, inputs)[0], strict=True)),
        "cache": [(layer.keys[0], layer.values[0]) for layer in result[name].layers],
    }


def cache_of(clean: dict[str, Any], nodes: torch.Tensor, skipped: int = 0) -> Any:
    """A new cache of the clean `nodes`, given as [rows, tokens]. Of a skipped block only the length is read."""
    cache = DynamicCache()
    for layer, pair in enumerate(clean["cache"]):
        keys, values = (part[:1, :, :1] if layer < skipped else part for part in pair)
        cache.update(keys[:, nodes].transpose(0, 1), values[:, nodes].transpose(0, 1), layer)
    return cache


def injected_trees(rows: list[tuple[int, Row]], budget: int) -> Iterator[tuple[Tree, dict[int, list[int]]]]:
    """Trees of about `budget` nodes to compute, each with the stem ends of its rows."""
    tree: Tree = {}
    ends: dict[int, list[int]] = {}
    size = 0
    for number, row in rows:
        added, before = marks(row), len(tree)
        ends[number] = add_row(tree, row, added)
        first = min(position for position in added if position != REPLY)
        size += min(len(tree) - before, len(row["ids"]) - first + len(row["stems"]) - 1)
        if size >= budget:
            yield tree, ends
            tree, ends, size = {}, {}, 0
    if ends:
        yield tree, ends


def injected_batch(
    model: Any, tree: Tree, keep: list[int], layer: int, clean: dict[str, Any], options: Options
) -> dict[str, Any]:
    """What `score` takes to run an injected tree, starting from the clean output of `layer`."""
    twins = {ROOT: ROOT}
    for node, (parent, token, _) in enumerate(tree):
        twins[node] = clean["tree"][twins[parent], token, ()]
    twin = torch.tensor(list(twins.values())[1:])
    visible = ancestry(tree)
    fresh: Any = visible[:, [bool(added) for _, _, added in tree]].any(1)
    inputs = packed(tree, visible, fresh, keep, options) | {"use_cache": True}
    inputs[cache_name(model)] = cache_of(clean, twin[None, torch.from_numpy(~fresh)], skipped=layer + 1)
    columns = np.cumsum(fresh) - 1
    places = [(0, int(columns[node]), added) for node, (_, _, added) in enumerate(tree) if added]
    output = clean["outputs"][layer]
    start = residual(output)[:, twin[torch.from_numpy(fresh)]]
    # Only the last skipped block's output is used, so the others get a stand-in that is cheap to send.
    known = [replaced(output, start[:, :1].clone())] * layer + [replaced(output, start)]
    return {"inputs": inputs, "known": known, "probe": options["probe"], **edit(layer, places, options)}
