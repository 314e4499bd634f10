"""A fresh LoRA on the loaded model, its optimiser, and their state as plain tensors."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import save
from transformers.pytorch_utils import Conv1D

from ..engine.adapters import CONFIG, WEIGHTS
from ..engine.engine import Engine
from ..engine.loading import blocks_path
from ..engine.local import LocalRunner
from ..engine.shipped.contexts import forward
from ..engine.shipped.plain import Sequence, padded, plain_pass
from ..errors import TrialsError, brief
from ..storage import write_bytes, write_json
from .settings import Training

Tensors = dict[str, torch.Tensor]
MAX_GRADIENT_NORM = 1.0


class Learner:
    def __init__(self, model: Any, adapted: Any, learning_rate: float) -> None:
        self.model, self._adapted = model, adapted
        self.parameters = {name: value for name, value in adapted.named_parameters() if value.requires_grad}
        # Only these switch to training mode, so that the base model computes what it does in evaluation.
        self._dropouts = torch.nn.ModuleList(
            child for name, child in adapted.named_modules() if name.endswith("lora_dropout")
        )
        self._optimiser = torch.optim.AdamW(self.parameters.values(), lr=learning_rate, weight_decay=0)

    def accumulate(self, batches: list[list[Sequence]], options: Any) -> float:
        """Gradients of the causal-LM loss on each sequence's tail, averaged over all their tokens."""
        count, total = sum(len(tail) for batch in batches for _, tail in batch), 0.0
        self._optimiser.zero_grad()
        self._dropouts.train()
        for batch in batches:
            found = plain_pass(self.model, [(row, tail[:-1]) for row, tail in batch], options)
            logits = torch.cat([one["logits"] for one in found]).float()
            targets = torch.tensor([token for _, tail in batch for token in tail], device=logits.device)
            loss = torch.nn.functional.cross_entropy(logits, targets, reduction="sum") / count
            loss.backward()
            total += loss.item()
        self._dropouts.eval()
        return total

    def step(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.parameters.values(), MAX_GRADIENT_NORM)
        self._optimiser.step()

    @torch.no_grad()
    def drift(self, texts: list[list[int]]) -> float:
        """The mean KL per token from the base model to the adapted one."""
        kls = []
        for ids in texts:
            inputs = padded([ids], list(range(len(ids))))
            adapted = forward(self.model, inputs, {})["result"].logits.float().log_softmax(-1)
            with self._adapted.disable_adapter():
                base = forward(self.model, inputs, {})["result"].logits.float().log_softmax(-1)
            kls.append((base.exp() * (base - adapted)).sum(-1).flatten())
        return max(float(torch.cat(kls).mean()), 0.0)

    def weights(self) -> Tensors:
        """Under the names that PEFT stores."""
        state = peft.get_peft_model_state_dict(self._adapted, save_embedding_layers=False)
        return {name: value.detach().cpu().clone() for name, value in state.items()}

    def state(self) -> Tensors:
        tensors = {f"weight/{name}": value.detach() for name, value in self.parameters.items()}
        for name, parameter in self.parameters.items():
            tensors |= {f"{key}/{name}": value for key, value in self._optimiser.state[parameter].items()}
        return {name: value.cpu().contiguous() for name, value in tensors.items()}

    def restore(self, tensors: Tensors) -> None:
        moments = {}
        for number, (name, parameter) in enumerate(self.parameters.items()):
            parameter.data.copy_(tensors[f"weight/{name}"])
            if f"step/{name}" in tensors:
                moments[number] = {key: tensors[f"{key}/{name}"] for key in ("step", "exp_avg", "exp_avg_sq")}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    def save(self, folder: Path, weights: Tensors, base: str) -> None:
        config = self._adapted.peft_config["default"].to_dict()
        write_bytes(folder / WEIGHTS, save(weights, {"format": "pt"}))
        write_json(folder / CONFIG, config | {"base_model_name_or_path": base, "inference_mode": True})


@contextlib.contextmanager
def learning(engine: Engine, config: Training, seed: int) -> Iterator[Learner]:
    """While this lasts, the engine's base model runs with the new LoRA."""
    runner = engine.runner
    assert isinstance(runner, LocalRunner)
    if getattr(engine.subject.module, "peft_config", None):
        raise TrialsError(f"{engine.subject.name} already has an adapter. Merge or unload it before training.")
    runner.use(None)
    model, module = runner.model, runner.model._module
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=config.rank,
        lora_alpha=config.alpha,
        lora_dropout=config.dropout,
        target_modules=projections(module, blocks_path(module, engine.subject)),
        fan_in_fan_out=any(isinstance(child, Conv1D) for child in module.modules()),
    )
    with runner.holding(), torch.random.fork_rng():
        torch.manual_seed(seed)
        try:
            adapted = peft.get_peft_model(module, lora).eval()
        except ValueError as error:
            raise TrialsError(f"PEFT cannot adapt {engine.subject.name}: {brief(error)}") from error
        try:
            model._update(module)
            yield Learner(model, adapted, config.learning_rate)
        finally:
            adapted.unload()
            module.__dict__.pop("peft_config", None)
            model._update(module.requires_grad_(False).eval())


def projections(module: Any, blocks: str) -> str:
    """A pattern for the attention and MLP projections: every linear layer in a block, bar a router."""
    linear = [
        name
        for name, child in module.get_submodule(blocks).named_modules()
        if isinstance(child, torch.nn.Linear | Conv1D)
    ]
    names = sorted({name.partition(".")[2] for name in linear if not re.search(r"(^|\.)(gate|router)(\.|$)", name)})
    return rf"{re.escape(blocks)}\.\d+\.({'|'.join(map(re.escape, names))})"
