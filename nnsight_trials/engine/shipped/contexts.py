"""The two tracing contexts that everything shares: one forward pass, and generation."""

from __future__ import annotations

from typing import Any

import nnsight
import torch
from transformers import DynamicCache

from .anatomy import in_order, module_at, replaced, residual


def inject(model: Any, edit: dict[str, Any]) -> None:
    """The edit itself: change the output of `model.layers[layer]`, or of its attention or MLP, at some tokens."""
    module = module_at(model, edit["layer"], edit["site"])
    output = module.output
    hidden = residual(output).clone()
    hidden[edit["at"]] = changed(hidden[edit["at"]], edit)
    module.output = replaced(output, hidden)


def changed(hidden: torch.Tensor, edit: dict[str, Any]) -> torch.Tensor:
    vectors = edit["vectors"].to(hidden.device)
    if edit["operation"] == "add":
        return hidden + vectors.to(hidden)
    if edit["operation"] == "multiply":
        return (hidden * vectors).to(hidden)
    if edit["operation"] == "project-out":
        units, shares = torch.nn.functional.normalize(vectors, dim=-1), edit["shares"].to(hidden.device)
        return (hidden - shares * (hidden * units).sum(-1, keepdim=True) * units).to(hidden)
    return vectors.to(hidden).expand_as(hidden)


def forward(model: Any, inputs: Any, edits: Any, keep: Any = (), known: Any = (), measure: Any = None) -> Any:
    """One pass, with `edits` made on the way. Returns the outputs at the places in `keep`, and the model's `result`.

    `known` holds the outputs of the first blocks, which need not run again. `measure` turns the kept outputs into
    `readings`.
    """
    with model.trace(**inputs):
        found = nnsight.save({"outputs": {}})
        for layer, output in enumerate(known):
            model.layers[layer].skip(output)
        for place in in_order({*edits, *keep}):
            for edit in edits.get(place, ()):
                inject(model, edit)
            if place in keep:
                output = module_at(model, *place).output
                found["outputs"][place] = replaced(output, residual(output).clone())
        if measure:
            found["readings"] = measure(found["outputs"])
        found["result"] = model.output
    return found


def generate(model: Any, batch: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """Injected generation. Returns the token ids, and whether each row stayed finite."""
    with model.generate(**batch["settings"]) as tracer:
        finite = nnsight.save([])
        with tracer.invoke(**batch["inputs"]):
            for step in tracer.iter[: batch["steps"]]:
                edits = batch["edits_at"](step)
                for place in in_order(edits):
                    for edit in edits[place]:
                        inject(model, edit)
                finite.append(residual(model.layers[-1].output)[:, -1].isfinite().all(-1).cpu())
                if batch["temperature"]:
                    output = without_cache(model.output)
                    output.logits = perturbed(output.logits[:, -1:], batch["seeds"], step, batch["temperature"])
                    model.output = output
        # Code after the loop never runs if every reply ends early, so the result needs its own invoke.
        with tracer.invoke():
            ids = nnsight.save(tracer.result)
    return ids, torch.stack(finite).all(0)


def without_cache(output: Any) -> Any:
    """NDIF's sandbox hands back a copy of what was read, all on one GPU. `generate` must keep its own cache."""
    for name in [name for name, value in output.items() if type(value) is DynamicCache]:
        output[name] = None
    return type(output)(**output)


def perturbed(logits: torch.Tensor, seeds: list[int], step: int, temperature: float) -> torch.Tensor:
    """Add Gumbel noise, so that the argmax is a sample that does not depend on the rest of the batch."""
    lines = {seed: line for line, seed in enumerate(dict.fromkeys(seeds))}  # a trial has one seed in every cell
    generators = [torch.Generator().manual_seed(seed + step) for seed in lines]
    uniform = torch.stack([torch.rand(logits.shape[1:], generator=source) for source in generators])
    return logits.float() - temperature * (-uniform.log()).log().to(logits.device)[[lines[seed] for seed in seeds]]
