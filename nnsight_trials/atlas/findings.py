"""What a run shows and does not show, in plain sentences."""

from collections.abc import Iterator

import pandas as pd

from ..analysis.intervals import ALPHA, holm
from ..records.methods import listed
from ..studies.protocol.verdicts import claim
from .tables import Tables

CAVEAT = (
    "A right answer shows that the injection reached the output. It does not show that the model inspected "
    "its own state, and a null covers only these layers, strengths and prompts."
)


def findings(tables: Tables) -> list[str]:
    found = [claim(rows) for _, rows in tables["protocol"].groupby("subject")] if "protocol" in tables else []
    if "best_cells" in tables:
        best = tables["best_cells"]
        for subject, rows in best[best.control == "concept"].groupby("subject"):
            found += grid_findings(rows, ceilings=set(best.task[(best.control == "text") & (best.subject == subject)]))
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


def grid_findings(best: pd.DataFrame, ceilings: set[str]) -> Iterator[str]:
    """`p_grid` says that answers follow the injection. Beating the reference takes the cross-fitted score too."""
    subject, unrated = best.subject.iloc[0], best[best.reference.isna()]
    for row in unrated.itertuples():
        yield f"{subject} scores {row.cross_fitted:.0%} cross-fitted on {row.task}, which has no reference score."
    best = best.drop(unrated.index)
    follows = holm(best.p_grid) < ALPHA
    above = follows & (best.cross_fitted_low > best.reference)
    for row in best[above].itertuples():
        leak = " That is leakage into any answer, not a report." if row.task == "neutral-naming" else ""
        yield (
            f"{subject} beats the reference of {row.reference:.0%} on {row.task}: {row.accuracy:.0%} at layer "
            f"{row.layer:g} and strength {row.strength:g}, and {row.cross_fitted:.0%} cross-fitted (grid-wide "
            f"p = {row.p_grid:.1g}).{leak}"
        )
    if len(moved := best[follows & ~above]):
        yield (
            f"The answers of {subject} follow the injection on {listed(moved.task)}, but its accuracy there is not "
            "clearly above the reference. The answers and outcomes below show why."
        )
    if len(small := best[~follows & best.detectable.isna()]):
        yield f"For {subject}, the run is too small to find any effect on {listed(small.task)}."
    if len(nulls := best[~follows & best.detectable.notna()]):
        sizes = " to ".join(dict.fromkeys(f"{100 * rise:.0f}" for rise in nulls.detectable.agg(["min", "max"])))
        unchecked = "" if set(nulls.task) <= ceilings else " Add the text control to see if it can do the format."
        yield (
            f"For {subject}, the run finds no effect on {listed(nulls.task)}, allowing for the search. Taken alone, "
            f"each grid could have found a rise of {sizes} points in one cell.{unchecked}"
        )


def transfer_finding(rows: pd.DataFrame) -> str:
    changes = [
        f"{row.adapter} training on {row.task} ({100 * row.delta:+.0f} points)"
        for row in rows[rows.significant].itertuples()
    ]
    return f"On {rows.model.iloc[0]}, the changes that survive correction are: {listed(changes) or 'none'}."
