"""The job that generates replies."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from .contexts import generate, perturbed
from .inputs import REPLY, Options, Results, Row, accepts, cache_name, edit, fits, marks, within_budget
from .plain import forward
from .tree import Tree, add_prompt, cache_of, clean_pass

# A decoding step costs little more for many rows than for one, so these batches are larger.
BATCH_FACTOR = 16


def generate_rows(model: Any, rows: list[Row], options: Options) -> Results:
    if options["context"]:
        for number, row in enumerate(rows):
            yield number, generate_with_context(model, row, options)
        return
    # Without the prefix cache, a batch holds prompts of one length and so needs no padding.
    buckets = [
        0 if options["fast_replies"] and fits(row, options, options["max_new_tokens"]) else len(row["ids"])
        for row in rows
    ]
    order = sorted(range(len(rows)), key=lambda number: (buckets[number], suffix(rows[number])))
    for bucket, run in itertools.groupby(order, lambda number: buckets[number]):
        numbers = list(run)
        sizes = [len(rows[number]["ids"]) + options["max_new_tokens"] for number in numbers]
        for batch in within_budget(numbers, sizes, BATCH_FACTOR * options["batch_tokens"]):
            replies = generate_batch(model, [rows[number] for number in batch], bucket == 0, options)
            yield from zip(batch, replies, strict=True)


def suffix(row: Row) -> int:
    """How many of the prompt's tokens must run with the edit. The last always does, for the first logits."""
    return max((len(row["ids"]) - min(positions) for positions, *_ in row["edits"]), default=1)


def generate_batch(model: Any, rows: list[Row], reuse: bool, options: Options) -> list[dict[str, Any]]:
    width = max(len(row["ids"]) for row in rows)
    fresh = max(suffix(row) for row in rows) if reuse else width
    mask = torch.tensor([[0] * (width - len(row["ids"])) + [1] * len(row["ids"]) for row in rows])
    inputs = {
        "input_ids": torch.tensor([[row["ids"][0]] * (width - len(row["ids"])) + [*row["ids"]] for row in rows]),
        "attention_mask": mask,
        "position_ids": (mask.cumsum(1) - 1).clamp(min=0),
    }
    settings = decoding(options)
    if accepts(model, "logits_to_keep"):
        # Given the usual integer, Gemma 4 runs its later blocks on the last token alone.
        settings["logits_to_keep"] = [-1]
    if fresh < width:
        settings[cache_name(model)] = prefix_cache(model, [row["ids"][:-fresh] for row in rows], options)

    prompt, reply = {}, {}  # type: dict[int, list[Any]], dict[int, list[Any]]
    for number, row in enumerate(rows):
        for position, added in marks(row).items():
            place = (number, -1 if position == REPLY else position - len(row["ids"]), added)
            (reply if position == REPLY else prompt).setdefault(row["layer"], []).append(place)
    batch = {
        "inputs": inputs,
        "settings": settings,
        "prompt_edits": [edit(layer, prompt[layer], options) for layer in sorted(prompt)],
        "reply_edits": [edit(layer, reply[layer], options) for layer in sorted(reply)],
        "steps": options["max_new_tokens"] if reply or options["temperature"] else 1,
        "temperature": options["temperature"],
        "seeds": [row["seed"] for row in rows],
    }
    ids, finite = generate(model, batch)
    return [
        {"ids": until_stop(new, options["stop_ids"]), "finite": ok}
        for new, ok in zip(ids[:, width:].tolist(), finite.tolist(), strict=True)
    ]


def decoding(options: Options) -> dict[str, Any]:
    """Plain argmax, whatever the checkpoint's generation config asks for."""
    unset = ["temperature", "top_k", "top_p", "min_p", "cache_implementation", "max_length", "suppress_tokens",
             "begin_suppress_tokens", "bad_words_ids", "forced_eos_token_id", "min_new_tokens"]  # fmt: skip
    return dict.fromkeys(unset) | {
        "max_new_tokens": options["max_new_tokens"],
        "eos_token_id": options["stop_ids"],
        "pad_token_id": options["stop_ids"][0],
        "do_sample": False,
        "num_beams": 1,
        "repetition_penalty": 1.0,
        "no_repeat_ngram_size": 0,
        "min_length": 0,
        "use_cache": True,
    }


def prefix_cache(model: Any, prefixes: list[Any], options: Options) -> Any:
    """A left-padded cache of the clean prefixes. Padding points at node 0, and the mask hides it."""
    tree: Tree = {}
    paths = [add_prompt(tree, ids, {}) for ids in prefixes]
    width = max(len(path) for path in paths)
    nodes = torch.tensor([[0] * (width - len(path)) + path for path in paths])
    return cache_of(clean_pass(model, tree, [0], [], options), nodes)


def until_stop(ids: list[int], stop_ids: list[int]) -> list[int]:
    return ids[: next((place + 1 for place, token in enumerate(ids) if token in stop_ids), len(ids))]


def generate_with_context(model: Any, row: Row, options: Options) -> dict[str, Any]:
    """A task's own context gives logits, so each new token takes a full pass through it."""
    ids: list[int] = []
    while len(ids) < options["max_new_tokens"] and not (ids and ids[-1] in options["stop_ids"]):
        logits = forward(model, [(row, tuple(ids))], options)[0]["logits"][None, -1:]
        if logits.isnan().any():
            return {"ids": ids, "finite": False}
        if options["temperature"]:
            logits = perturbed(logits, [row["seed"]], len(ids), options["temperature"])
        ids.append(int(logits.argmax()))
    return {"ids": ids, "finite": True}
