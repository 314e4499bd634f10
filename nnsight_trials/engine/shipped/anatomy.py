"""Finding a model's parts, whatever its family calls them."""

from __future__ import annotations

from typing import Any

import torch

SITES = ("attention", "mlp", "block")  # in the order in which their outputs come
NAMES = {
    "attention": ("self_attn", "attn", "attention", "self_attention"),
    "mlp": ("mlp", "feed_forward", "block_sparse_moe", "ffn"),
    "final norm": ("norm", "ln_f", "final_layernorm", "final_layer_norm", "norm_f", "final_norm"),
    "head": ("lm_head", "embed_out"),
}


def in_order(places: Any) -> list[tuple[int, str]]:
    return sorted(places, key=lambda place: (place[0], SITES.index(place[1])))


def module_at(model: Any, layer: int, site: str) -> Any:
    block = model.layers[layer]
    if site == "block":
        return block
    for name in NAMES[site]:
        if block._module._modules.get(name) is not None:
            return getattr(block, name)
    raise ValueError(f"block {layer} has no {site} module, only {', '.join(block._module._modules)}")


def beside_the_blocks(model: Any, part: str) -> Any:
    """The nearest module with one of this part's names, looking outwards from the list of blocks."""
    path = model.layers.path.split(".")[1:-1]
    for size in range(len(path), -1, -1):
        for name in NAMES[part]:
            if model._module.get_submodule(".".join(path[:size]))._modules.get(name) is not None:
                return model.get(".".join([*path[:size], name]))
    raise ValueError(f"it has no {part} by any of the names {', '.join(NAMES[part])}")


def residual(output: Any) -> torch.Tensor:
    """A module returns its contribution to the residual stream, alone or first in a tuple."""
    return output[0] if isinstance(output, tuple) else output


def replaced(output: Any, hidden: torch.Tensor) -> Any:
    return (hidden, *output[1:]) if isinstance(output, tuple) else hidden
