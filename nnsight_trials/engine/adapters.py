"""LoRA adapters: standard PEFT folders, checked against the model before anything runs."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from ..errors import TrialsError, brief
from ..storage import check_format, digest, read_json
from .subject import Subject

FORMAT = 1
CONFIG, WEIGHTS, PROVENANCE = "adapter_config.json", "adapter_model.safetensors", "provenance.json"
KEY = re.compile(r"base_model\.model\.(.+)\.lora_[AB]\.weight")


@dataclass(frozen=True)
class Adapter:
    folder: Path
    name: str
    content: str  # a hash of what the adapter computes


def find_adapter(source: str, subject: Subject, any_base: bool = False) -> Adapter:
    folder = Path(source).expanduser().resolve()
    if (folder / "adapter" / CONFIG).is_file():
        folder = folder / "adapter"  # a training run's folder
    if not ((folder / CONFIG).is_file() and (folder / WEIGHTS).is_file()):
        raise TrialsError(f"{source} is not an adapter folder with {CONFIG} and {WEIGHTS}.")
    config = read_json(folder / CONFIG)
    provenance = read_json(folder / PROVENANCE) if (folder / PROVENANCE).is_file() else {}
    check_format(provenance.get("format", FORMAT), FORMAT, folder)
    if config.get("peft_type") != "LORA":
        raise TrialsError(f"{source} is a {config.get('peft_type')} adapter. Only LoRA is supported.")
    base = provenance.get("model") or config.get("base_model_name_or_path") or subject.name
    # A downloaded copy of a model keeps the last part of its name, but not its organisation.
    if not any_base and Path(base).name.lower() != Path(subject.name).name.lower():
        raise TrialsError(f"The adapter {source} was trained on {base}, not on {subject.name}.")
    revision = provenance.get("revision", subject.revision)
    if base == subject.name and revision != subject.revision:
        raise TrialsError(f"The adapter {source} was trained on revision {revision} of {base}, not {subject.revision}.")
    scaling = [config.get(key) for key in ("r", "lora_alpha", "use_rslora", "alpha_pattern", "use_dora")]
    content = digest((folder / WEIGHTS).read_bytes(), scaling)
    return Adapter(folder, provenance.get("name") or folder.name, content)


def low_rank_pairs(adapter: Adapter) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Each adapted module's down and up matrices, with the scaling folded into the second."""
    config: dict[str, Any] = read_json(adapter.folder / CONFIG)
    try:
        weights = load_file(adapter.folder / WEIGHTS)
    except SafetensorError as error:
        raise TrialsError(f"Cannot read {adapter.folder / WEIGHTS}: {brief(error)}") from None
    matches = [KEY.fullmatch(key) for key in weights]
    if not all(matches) or any(config.get(key) for key in ("alpha_pattern", "use_dora", "alora_invocation_tokens")):
        raise TrialsError(f"The adapter {adapter.name} is more than plain LoRA, so it runs only locally.")
    pairs = {}
    for path in {match[1] for match in matches if match}:
        down, up = (weights[f"base_model.model.{path}.lora_{side}.weight"].float() for side in "AB")
        rank = len(down) ** 0.5 if config.get("use_rslora") else len(down)
        pairs[path] = (down, up * (config["lora_alpha"] / rank))
    return dict(sorted(pairs.items()))
