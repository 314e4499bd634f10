"""The job that scores choices."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from .contexts import residual, score
from .inputs import Options, Results, Row, at_kept, fits
from .plain import forward_all
from .tree import Tree, add_prompt, add_row, clean_pass, injected_batch, injected_trees

Numbered = list[tuple[int, Row]]


def score_rows(model: Any, rows: list[Row], options: Options) -> Results:
    fast, plain = [], []  # type: Numbered, Numbered
    for number, row in enumerate(rows):
        exact = row["layer"] in options["fast_layers"] and fits(row, options, len(row["stems"][-1]))
        (fast if exact else plain).append((number, row))
    for family in families(fast, options["batch_tokens"]):
        yield from score_fast(model, family, options)
    for family in families(plain, options["batch_tokens"]):
        yield from score_plain(model, family, options)


def families(rows: Numbered, budget: int) -> Iterator[Numbered]:
    """Rows whose prompts make one clean pass, ordered by layer."""
    prompts: dict[Any, Numbered] = {}
    for number, row in rows:
        prompts.setdefault(row["ids"], []).append((number, row))
    tree: Tree = {}
    family: Numbered = []
    for last, members in enumerate(prompts.values(), 1):
        add_row(tree, members[0][1], {})
        family += members
        if len(tree) >= budget or last == len(prompts):
            yield sorted(family, key=lambda member: (member[1]["layer"], member[0]))
            tree, family = {}, []


def score_fast(model: Any, family: Numbered, options: Options) -> Results:
    tree: Tree = {}
    clean_ends = {number: add_row(tree, row, {}) for number, row in family}
    references = {number: add_prompt(tree, row["reference"], {})[-1] for number, row in family}
    keep = {node for number, row in family if not row["edits"] for node in clean_ends[number]}
    injected = [(number, row) for number, row in family if row["edits"]]
    last = options["depth"] - 1
    layers = {row["layer"] for _, row in injected} | ({last} if options["probe"] else set())
    clean = clean_pass(model, tree, sorted(keep | set(references.values())), sorted(layers), options)
    rows = dict(family)

    for number, row in family:
        if not row["edits"]:
            logits = torch.stack([clean["logits"][node] for node in clean_ends[number]])
            final = residual(clean["outputs"][last])[0, clean_ends[number][0]] if options["probe"] else None
            yield number, summary(row, logits, clean["logits"][references[number]], final)

    for layer, members in itertools.groupby(injected, lambda member: member[1]["layer"]):
        for branch, ends in injected_trees(list(members), options["batch_tokens"]):
            nodes = sorted(set().union(*ends.values()))
            batch = injected_batch(model, branch, nodes, layer, clean, options)
            found = score(model, batch)
            logits = at_kept(found["logits"], batch["inputs"])[0]
            for number, own in ends.items():
                columns = [nodes.index(node) for node in own]
                final = found["final"][0, columns[0]] if options["probe"] else None
                yield (number, summary(rows[number], logits[columns], clean["logits"][references[number]], final))


def score_plain(model: Any, family: Numbered, options: Options) -> Results:
    # A task's own context may act even without edits, so its clean pass is per layer.
    keys = {number: (row["reference"], row["layer"] if options["context"] else 0) for number, row in family}
    distinct = list(dict.fromkeys(keys.values()))
    bare = [({"ids": ids, "layer": layer, "edits": ()}, ()) for ids, layer in distinct]
    references = dict(zip(distinct, forward_all(model, bare, options), strict=True))  # type: ignore[arg-type]

    tails = {number: leaves(row["stems"]) for number, row in family}
    results = forward_all(model, [(row, tail) for number, row in family for tail in tails[number]], options)
    for number, row in family:
        after = {}
        for tail in tails[number]:
            found = next(results)
            after.update({tail[:size]: logits for size, logits in enumerate(found["logits"])})
        logits = torch.stack([after[stem] for stem in row["stems"]])
        final = found["final"][0] if options["probe"] else None
        yield number, summary(row, logits, references[keys[number]]["logits"][0], final)


def leaves(stems: Any) -> list[Any]:
    parents = {stem[:-1] for stem in stems if stem}
    return [stem for stem in stems if stem not in parents]


def summary(row: Row, logits: torch.Tensor, reference: torch.Tensor, final: Any) -> dict[str, Any]:
    """A few numbers, so that logits never cross the network."""
    logprobs, clean = logits.float().log_softmax(-1), reference.float().log_softmax(-1)
    picked = logprobs[[stem for stem, _ in row["picks"]], [token for _, token in row["picks"]]]
    kl = torch.where(clean.isneginf(), 0, clean.exp() * (clean - logprobs[0])).sum()
    return {
        "picks": picked.tolist(),
        "top": int(logprobs[0].argmax()),
        "kl": max(float(kl), 0.0),
        "finite": bool(picked.isfinite().all() and not kl.isnan()),
        "final": None if final is None else final.float().cpu().clone(),
    }
