"""Llamas with random weights, which need no download. Their tokenizer has most words whole, as a real one does."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from nnsight_trials.data.banks import FILES

TEMPLATE = (
    "<bos>{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads",
         "vocab_size", "initializer_range")  # fmt: skip
SHAPES = {"8b": (32, 4096, 14336, 32, 8, 128256, 0.02), "toy": (4, 64, 96, 4, 2, 4000, 0.15)}


def tokenizer():
    found = Tokenizer(models.BPE())
    pieces = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    found.pre_tokenizer, found.decoder = pre_tokenizers.Sequence(pieces), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=4000,
        special_tokens=["<pad>", "<bos>", "<end>", "<turn>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    found.train([str(FILES / name) for name in ("prompts.toml", "sentences-test.txt", "sentences-train.txt")], trainer)
    names = {"bos_token": "<bos>", "eos_token": "<end>", "pad_token": "<pad>"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=found, chat_template=TEMPLATE, **names)


def llama(shape, device="cpu", dtype="float32"):
    config = hf.LlamaConfig(**dict(zip(SIZES, SHAPES[shape], strict=True)), max_position_embeddings=8192)
    torch.manual_seed(0)
    with torch.device(device):
        return hf.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype)).eval()
