"""Loading a model so that, whatever its family, its blocks are `model.layers`."""

from itertools import takewhile
from typing import Any

import torch
from nnsight import TransformersModel
from transformers import AutoModelForCausalLM

from ..errors import TrialsError, brief
from ..settings import Setup
from .kernels import use_onednn
from .subject import Subject, loading_errors


def placement(setup: Setup) -> tuple[str, str]:
    """The device and dtype of a local run. The device "auto" spreads the model over every GPU."""
    gpus = torch.cuda.device_count()
    best = "auto" if gpus > 1 else "cuda" if gpus else "mps" if torch.backends.mps.is_available() else "cpu"
    device = setup.device or best
    if device != "auto":
        try:
            torch.zeros(1, device=device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            found = ["cpu", "auto", *(f"cuda:{number}" for number in range(gpus)), *["mps"] * (best == "mps")]
            raise TrialsError(f"Cannot use the device {device!r}. Choose from: {', '.join(found)}.") from error
    cuda = gpus and device.startswith(("cuda", "auto"))
    half = cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    return device, setup.dtype or ("bfloat16" if half else "float32")


def load_module(subject: Subject, setup: Setup) -> Any:
    device, dtype = placement(setup)
    with loading_errors(subject.source):
        module, report = AutoModelForCausalLM.from_pretrained(
            subject.source,
            revision=setup.revision,
            dtype=dtype,
            device_map=device,
            output_loading_info=True,
            use_kernels=False,  # kernels fetched from the Hub would make the arithmetic vary by machine and day
            **architecture(subject, setup),
        )
    if missing := sorted(report["missing_keys"]):
        raise TrialsError(f"{subject.name} lacks weights, such as {missing[0]}, which would be left random.")
    use_onednn(module)
    return module.requires_grad_(False).eval()


def architecture(subject: Subject, setup: Setup) -> dict[str, Any]:
    chosen: dict[str, Any] = {"trust_remote_code": True} if setup.trust_remote_code else {}
    # The default attention kernel silently drops soft-capping, which Gemma 2 was trained with.
    if getattr(subject.text_config, "attn_logit_softcapping", None):
        chosen["attn_implementation"] = "eager"
    return chosen


def wrap(module: Any, subject: Subject) -> Any:
    rename = {blocks_path(module, subject): "layers"}
    return TransformersModel(module, task="text-generation", tokenizer=subject.tokenizer, rename=rename)


def weightless(subject: Subject, setup: Setup) -> Any:
    """The model's shape alone, for sending traces to NDIF."""
    chosen = architecture(subject, setup)
    try:
        with torch.device("meta"):
            rename = {blocks_path(AutoModelForCausalLM.from_config(subject.config, **chosen), subject): "layers"}
        return TransformersModel(
            subject.source,
            task="text-generation",
            revision=setup.revision,
            tokenizer=subject.tokenizer,
            rename=rename,
            **chosen,
        )
    except (OSError, ValueError) as error:
        raise TrialsError(f"Cannot build {subject.name} from its config: {brief(error)}") from error


def blocks_path(module: Any, subject: Subject) -> str:
    """The list of `depth` blocks nearest to the token embedding. A vision tower's is further away."""
    named = dict(module.named_modules())
    embedding = next(name for name, child in named.items() if child is module.get_input_embeddings())
    lists = [name for name, child in named.items() if isinstance(child, torch.nn.ModuleList)]
    if not (lists := [name for name in lists if len(named[name]) == subject.depth]):
        raise TrialsError(f"{subject.name} has no list of {subject.depth} blocks, so it is not supported.")

    def nearness(name: str) -> tuple[int, int]:
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(name.split("."), embedding.split("."), strict=False))
        return len(list(shared)), sum(parameter.numel() for parameter in named[name].parameters())

    return max(lists, key=nearness)
