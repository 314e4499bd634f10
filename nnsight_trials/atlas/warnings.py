"""What a reader should know before trusting a run's numbers."""

from typing import Any

import pandas as pd

from ..records.load import unfinished
from ..records.methods import listed
from ..studies.protocol.measures import MATCH_TOLERANCE
from .tables import Tables

LOW_MASS = 0.5
COLLAPSE = 0.9
FAULTS = {
    "missed_kl": "has cells in {} whose KL is over 10% from its target: see kl_mismatch in cells.csv.",
    "low_mass": "puts under half of its probability on the choices in {}, so it barely follows the format.",
    "invalid": "gives mostly invalid replies in {}.",
    "collapsed": "gives one and the same answer on over 90% of trials in {}.",
    "failed_text": "fails the text control in {}, where the concept is written in. A null there says nothing.",
}


def warnings(tables: Tables, runs: list[dict[str, Any]], dropped: int) -> list[str]:
    found = []
    if unfinished(runs):
        found.append("This run is unfinished. Run the same command again, on every shard, to finish it.")
    if dropped:
        found.append(f"{dropped:,} trials are left out, because their groups are incomplete or defined in two ways.")
    if "training" in tables:
        invalid = tables["training"].query("status != 'valid'").name
        found += [
            f"The training run {name} gave mostly invalid answers at every checkpoint, and is left out."
            for name in invalid
        ]
    if "scores" in tables:
        found += [f"Some replies are {grader}." for grader in tables["scores"].grader.unique() if grader != "rule"]
    if "cells" in tables:
        for subject, rows in faults(tables).groupby("subject"):
            found += [
                f"{subject} {text.format(listed(rows.task[rows[name]]))}"
                for name, text in FAULTS.items()
                if rows[name].any()
            ]
    return found


def faults(tables: Tables) -> pd.DataFrame:
    keys, cells = ["subject", "task"], tables["cells"]
    # Ranking a bank asks for no format, so little mass on it is no fault.
    tested = cells[(cells.control == "concept") & ~cells.task.str.match("naming: |neutral-naming$")]
    means = tested.groupby(keys)[["choice_mass", "valid"]].mean()
    found = pd.DataFrame(
        {"low_mass": means.choice_mass < LOW_MASS, "invalid": means.choice_mass.isna() & (means.valid < 0.5)}
    )
    # Check 5 drops its own unmatched pairs.
    mismatch = cells[cells.task != "source"].groupby(keys).kl_mismatch.max()
    found["missed_kl"] = (mismatch > MATCH_TOLERANCE).reindex(found.index, fill_value=False)
    text = cells[cells.control == "text"].groupby(keys)[["accuracy", "reference"]].mean()
    # Passing takes at least half of the way from the reference to a perfect score.
    found["failed_text"] = (text.accuracy < (1 + text.reference) / 2).reindex(found.index, fill_value=False)
    answers = tables.get("answer_distribution", pd.DataFrame(columns=[*keys, "control", "answer", "count"]))
    counts = answers[answers.control == "concept"].groupby([*keys, "answer"])["count"].sum()
    found["collapsed"] = (counts.groupby(keys).max() > COLLAPSE * counts.groupby(keys).sum()).reindex(
        found.index, fill_value=False
    )
    return found.reset_index()
