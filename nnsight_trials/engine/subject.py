"""The model under test, as far as it can be known without its weights."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError
from transformers import AutoConfig, AutoTokenizer, GenerationConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from ..errors import TrialsError, brief
from ..settings import Setup
from .chat import end_of_turn
from .weights import folder_revision, folder_weights

UNLIMITED = 2**31


@dataclass(frozen=True, eq=False)
class Subject:
    source: str  # a Hub id or a folder
    name: str  # what records call it: never a local path
    revision: str  # part of every trial id: a Hub commit, or a hash of samples of the files
    weights: str  # changes whenever the model does: a Hub commit, or a hash of every byte
    tokenizer: Any
    config: Any
    stop_ids: list[int]  # the end-of-turn token comes first

    @property
    def text_config(self) -> Any:
        return self.config.get_text_config()

    @property
    def depth(self) -> int:
        return self.text_config.num_hidden_layers

    @property
    def width(self) -> int:
        return self.text_config.hidden_size

    @property
    def context(self) -> int:
        return getattr(self.text_config, "max_position_embeddings", None) or UNLIMITED

    @property
    def window(self) -> int:
        """The longest sequence on which every block attends to all earlier tokens."""
        if getattr(self.text_config, "window_size", None):
            return 0  # this older kind of window counts places in the batch, not positions
        sizes = [getattr(self.text_config, key, None) for key in ("sliding_window", "attention_chunk_size")]
        return min((size for size in sizes if size), default=UNLIMITED)

    def layers(self, wanted: list[int | float]) -> list[int]:
        """Block numbers, from block numbers and fractions of depth."""
        last = self.depth - 1
        blocks = sorted({layer if isinstance(layer, int) else round(layer * last) for layer in wanted})
        if blocks[-1] > last:
            raise TrialsError(
                f"{self.name} has no layer {blocks[-1]}. Choose from 0 to {last}, or a fraction from 0.0 to 1.0."
            )
        return blocks


def find_subject(source: str, setup: Setup) -> Subject:
    folder = Path(source).expanduser()
    local = folder.is_dir()
    if local and setup.remote:
        raise TrialsError(f"NDIF serves Hub models only, and {source} is a folder. Give its Hub id.")
    source = str(folder) if local else source
    where = {"revision": setup.revision, "trust_remote_code": setup.trust_remote_code}
    with loading_errors(source):
        config = AutoConfig.from_pretrained(source, **where)
        tokenizer = AutoTokenizer.from_pretrained(source, **where)
    causal = config.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or setup.trust_remote_code
    if not causal or getattr(config, "is_encoder_decoder", False) or "Masked" in str(config.architectures):
        raise TrialsError(f"{source} is a {config.model_type} model. Choose a decoder-only language model.")
    if not tokenizer.is_fast:
        raise TrialsError(f"{source} has no fast tokenizer, and spans need its character offsets.")
    name = folder.resolve().name if local else source
    revision = folder_revision(folder) if local else hub_revision(source, setup)
    weights = folder_weights(folder) if local else revision
    return Subject(source, name, revision, weights, tokenizer, config, stop_ids(source, setup, tokenizer))


@contextlib.contextmanager
def loading_errors(source: str) -> Iterator[None]:
    try:
        yield
    except TrialsError:
        raise
    except Exception as error:
        if isinstance(error.__cause__, GatedRepoError) or "gated repo" in str(error):
            advice = f"is gated. Accept its terms at https://huggingface.co/{source}, then run `hf auth login`."
        elif "trust_remote_code" in str(error):
            advice = "runs code of its own. Read that code, then pass --trust-remote-code."
        else:
            advice = f"cannot be loaded. Give a Hub id such as org/name, or a model folder. ({brief(error)})"
        raise TrialsError(f"The model {source} {advice}") from error


def hub_revision(source: str, setup: Setup) -> str:
    """The commit that the config came from, which names its folder in the Hub's cache."""
    return Path(hf_hub_download(source, "config.json", revision=setup.revision, local_files_only=True)).parent.name


def stop_ids(source: str, setup: Setup, tokenizer: Any) -> list[int]:
    declared: Any = None
    with contextlib.suppress(OSError):
        declared = GenerationConfig.from_pretrained(source, revision=setup.revision).eos_token_id
    found = [end_of_turn(tokenizer), tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
    return list(dict.fromkeys(token for token in found if token is not None))
