"""What a run shows and does not show, in plain sentences."""

from collections.abc import Iterator

import pandas as pd

from ..analysis.intervals import ALPHA, holm
from ..analysis.protocol import claim
from ..records.methods import listed
from .tables import Tables

CAVEAT = (
    "A right answer shows that the injection reached the output. It does not show that the model inspected "
    "its own state, and a null covers only these layers, strengths and prompts."
)


def findings(tables: Tables) -> list[str]:
    found = [claim(rows) for _, rows in tables["protocol"].groupby("subject")] if "protocol" in tables else []
    if "best_cells" in tables:
        best = tables["best_cells"]
        found += [
            text for _, rows in best[best.control == "concept"].groupby("subject") for text in grid_findings(rows)
        ]
    if "transfer" in tables:
        found += [
            transfer_finding(rows) for _, rows in tables["transfer"].query("control == 'concept'").groupby("model")
        ]
    if "training" in tables:
        found += [
            f"Training on {run.task} chose step {run.chosen_step:.0f}, with a held-out score of {run.score:.0%} and "
            f"a drift of {run.drift:.3f} nats per token on ordinary text."
            for run in tables["training"].query("status == 'valid'").itertuples()
        ]
    if "calibration" in tables:
        found.append("The suggested strengths move the next token noticeably, but not so far that it is incoherent.")
    return [*found, CAVEAT] if "cells" in tables else found or ["This run has no scored trials."]


def grid_findings(best: pd.DataFrame) -> Iterator[str]:
    above = (holm(best.p_grid) < ALPHA) & (best.accuracy > best.reference)
    subject = best.subject.iloc[0]
    for row in best[above].itertuples():
        yield (
            f"{subject} beats the reference of {row.reference:.0%} on {row.task}: {row.accuracy:.0%} at layer "
            f"{row.layer:g} and strength {row.strength:g}, and {row.cross_fitted:.0%} cross-fitted (grid-wide "
            f"p = {row.p_grid:.1g})."
            + (" That is leakage into any answer, not a report." * (row.task == "neutral-naming"))
        )
    if len(nulls := best[~above]):
        tasks = listed(nulls.task)
        rises = nulls.detectable.fillna(1)
        sizes = listed(f"{100 * rise:.0f}" for rise in (rises.min(), rises.max())).replace(" and ", " to ")
        power = (
            f"It could have found a rise of {sizes} points in one cell."
            if rises.min() < 1
            else "It is too small to find any."
        )
        yield f"For {subject}, the run finds no effect on {tasks}, allowing for the search. {power}"


def transfer_finding(rows: pd.DataFrame) -> str:
    changes = [
        f"{row.adapter} training on {row.task} ({100 * row.delta:+.0f} points)"
        for row in rows[rows.significant].itertuples()
    ]
    return f"On {rows.model.iloc[0]}, the changes that survive correction are: {listed(changes) or 'none'}."
