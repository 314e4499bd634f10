"""The job that scores choices, with the injection and without it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from .edits import first_place, untouched_blocks
from .inputs import Results, fits
from .plain import plain_passes
from .tree import Tree, add_row, clean_pass, injected_pass, injected_trees

if TYPE_CHECKING:
    from ..rows import Options, Row

Numbered = list[tuple[int, "Row"]]


def score_rows(model: Any, rows: list[Row], options: Options) -> Results:
    fast, plain = [], []  # type: Numbered, Numbered
    for number, row in enumerate(rows):
        (fast if can_be_fast(row, options) else plain).append((number, row))
    for family in families(fast, options):
        yield from score_fast(model, family, options)
    for family in families(plain, options):
        yield from score_plain(model, family, options)


def can_be_fast(row: Row, options: Options) -> bool:
    exact = first_place(row) in options["fast_places"] if row["edits"] else bool(options["fast_places"])
    return exact and fits(row, options, len(row["stems"][-1]))


def clean_twin(row: Row) -> Row:
    """The row without its edits, on the prompt that it is compared with."""
    twin = row.copy()
    twin["ids"], twin["edits"] = twin.pop("reference", row["ids"]), ()
    return twin


def clean_twins(family: Numbered) -> tuple[list[Row], dict[int, int]]:
    """The distinct clean rows, and which of them belongs to each row's number."""
    found: dict[str, tuple[int, Row]] = {}
    owners = {}
    for number, row in family:
        twin = clean_twin(row)
        owners[number] = found.setdefault(repr(twin), (len(found), twin))[0]
    return [twin for _, twin in found.values()], owners


def is_clean(row: Row) -> bool:
    return not row["edits"] and "reference" not in row


def families(rows: Numbered, options: Options) -> Iterator[Numbered]:
    """Rows whose prompts make one clean pass."""
    prompts: dict[Any, Numbered] = {}
    for number, row in rows:
        prompts.setdefault(row["ids"], []).append((number, row))
    tree: Tree = {}
    family: Numbered = []
    for last, members in enumerate(prompts.values(), 1):
        add_row(tree, clean_twin(members[0][1]), options)
        family += members
        if len(tree) >= options["batch_tokens"] or last == len(prompts):
            yield family
            tree, family = {}, []


def score_fast(model: Any, family: Numbered, options: Options) -> Results:
    twins, owners = clean_twins(family)
    unedited = [(number, row) for number, row in family if not row["edits"]]
    injected = sorted(((number, row) for number, row in family if row["edits"]), key=blocks_to_skip)
    tree: Tree = {}
    placed = [add_row(tree, row, options) for row in (*twins, *(row for _, row in unedited if not is_clean(row)))]
    starts = {blocks_to_skip(member) - 1 for member in injected} - {-1}
    clean = clean_pass(model, tree, placed, starts, options)
    references = [normalised(answer) for answer in clean["answers"][: len(twins)]]

    others = iter(clean["answers"][len(twins) :])
    for number, row in unedited:
        reference = references[owners[number]]
        yield number, summary(row, reference if is_clean(row) else normalised(next(others)), reference, "fast")
    for skipped, run in itertools.groupby(injected, blocks_to_skip):
        for branch, members in injected_trees(list(run), options):
            answers = injected_pass(model, branch, list(members.values()), skipped, clean, options)
            for (number, member), answer in zip(members.items(), answers, strict=True):
                yield number, summary(member["row"], normalised(answer), references[owners[number]], "fast")


def blocks_to_skip(member: tuple[int, Row]) -> int:
    return untouched_blocks(member[1])


def score_plain(model: Any, family: Numbered, options: Options) -> Results:
    family = sorted(family, key=lambda member: member[1].get("layer", 0))
    twins, owners = clean_twins(family)
    references = list(plain_answers(model, twins, options))
    answers = plain_answers(model, [row for _, row in family if not is_clean(row)], options)
    for number, row in family:
        reference = references[owners[number]]
        yield number, summary(row, reference if is_clean(row) else next(answers), reference, "plain")


def plain_answers(model: Any, rows: list[Row], options: Options) -> Iterator[dict[str, Any]]:
    """A row takes one sequence for each stem that no other stem continues."""
    tails = [leaves(row["stems"]) for row in rows]
    results = plain_passes(model, [(row, tail) for row, own in zip(rows, tails, strict=True) for tail in own], options)
    for row, own in zip(rows, tails, strict=True):
        after = {}
        for tail in own:
            found = next(results)
            after.update({tail[:size]: logits for size, logits in enumerate(found["logits"])})
        yield normalised(found | {"logits": torch.stack([after[stem] for stem in row["stems"]])})


def leaves(stems: Any) -> list[Any]:
    parents = {stem[:-1] for stem in stems if stem}
    return [stem for stem in stems if stem not in parents]


def normalised(answer: dict[str, Any]) -> dict[str, Any]:
    return {"logprobs": answer["logits"].float().log_softmax(-1), "readings": answer["readings"]}


def summary(row: Row, answer: dict[str, Any], clean: dict[str, Any], path: str) -> dict[str, Any]:
    """A few numbers, so that logits never cross the network."""
    now, before = answer["logprobs"], clean["logprobs"]
    at = [stem for stem, _ in row["picks"]], [token for _, token in row["picks"]]
    picked = now[at]
    kl = torch.where(before[0].isneginf(), 0, before[0].exp() * (before[0] - now[0])).sum()
    return {
        "picks": picked.tolist(),
        "clean_picks": before[at].tolist(),
        "top": int(now[0].argmax()),
        "kl": max(float(kl), 0.0),
        "finite": bool(picked.isfinite().all() and not kl.isnan()),
        "readings": answer["readings"] or {},
        "clean_readings": clean["readings"] or {},
        "path": path,
    }
