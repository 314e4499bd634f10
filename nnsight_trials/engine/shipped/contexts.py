"""The three tracing contexts that every built-in task shares: read, score and generate."""

from __future__ import annotations

from typing import Any

import nnsight
import torch


def residual(output: Any) -> torch.Tensor:
    """A block returns the residual stream, alone or first in a tuple."""
    return output[0] if isinstance(output, tuple) else output


def replaced(output: Any, hidden: torch.Tensor) -> Any:
    return (hidden, *output[1:]) if isinstance(output, tuple) else hidden


def inject(model: Any, edit: dict[str, Any]) -> None:
    """The edit itself: add `vectors` to `model.layers[layer].output` at `rows` and `positions`."""
    output = model.layers[edit["layer"]].output
    hidden = residual(output).clone()
    hidden[edit["rows"], edit["positions"]] += edit["vectors"].to(hidden)
    model.layers[edit["layer"]].output = replaced(output, hidden)


def read(model: Any, inputs: dict[str, Any], layers: list[int]) -> tuple[dict[int, Any], Any]:
    """A clean pass. Returns the outputs of `layers`, and the model's own output."""
    with model.trace(**inputs):
        outputs = nnsight.save({})
        for layer in sorted(layers):
            output = model.layers[layer].output
            outputs[layer] = replaced(output, residual(output).clone())
        result = nnsight.save(model.output)
    return outputs, result


def score(model: Any, batch: dict[str, Any]) -> dict[str, torch.Tensor]:
    """An injected pass. `known` holds the outputs of the blocks that need not run again."""
    with model.trace(**batch["inputs"]):
        found = nnsight.save({})
        for layer, output in enumerate(batch["known"]):
            model.layers[layer].skip(output)
        inject(model, batch)
        if batch["probe"]:
            found["final"] = residual(model.layers[-1].output)[:, batch["inputs"]["logits_to_keep"]]
        found["logits"] = model.output.logits
    return found


def generate(model: Any, batch: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """Injected generation. Returns the token ids, and whether each row stayed finite."""
    with model.generate(**batch["settings"]) as tracer:
        finite = nnsight.save([])
        with tracer.invoke(**batch["inputs"]):
            for step in tracer.iter[: batch["steps"]]:
                for edit in batch["reply_edits"] if step else batch["prompt_edits"]:
                    inject(model, edit)
                finite.append(residual(model.layers[-1].output)[:, -1].isfinite().all(-1).cpu())
                if batch["temperature"]:
                    output = model.output
                    output.logits = perturbed(output.logits[:, -1:], batch["seeds"], step, batch["temperature"])
                    model.output = output
        # Code after the loop never runs if every reply ends early, so the result needs its own invoke.
        with tracer.invoke():
            ids = nnsight.save(tracer.result)
    return ids, torch.stack(finite).all(0)


def perturbed(logits: torch.Tensor, seeds: list[int], step: int, temperature: float) -> torch.Tensor:
    """Add Gumbel noise, so that the argmax is a sample that does not depend on the rest of the batch."""
    generators = [torch.Generator().manual_seed(seed + step) for seed in seeds]
    uniform = torch.stack([torch.rand(logits.shape[1:], generator=source) for source in generators])
    return logits.float() - temperature * (-uniform.log()).log().to(logits.device)
