"""Trained minus base, paired by group."""

import pandas as pd

from .frame import AXES, GROUP, SETTING, plain, scorable
from .intervals import ALPHA, DIFFERENCE, holm, intervals

SHARED = ["model", "revision", "setup", "recipe", "task", *AXES, *SETTING, "control"]
KEYS = ["adapter", "adapter_hash", *SHARED]
COLUMNS = ["trained_task", "task", "control", "base", "trained", "delta", "ci_low", "ci_high", "p", "p_holm",
           "significant", "worst_base", "worst_trained", "worst_delta", "worst_low", "worst_high",
           "worst_significant", "groups", "exact", "model", "adapter", *SETTING, *AXES]  # fmt: skip


def transfer(records: pd.DataFrame) -> pd.DataFrame:
    """One row per adapter, task and control. `p_holm` corrects over each model's whole table."""
    frame = scorable(records)
    trial = [*SHARED, *GROUP, "rotation"]
    trained = frame.loc[frame.adapter != "", [*KEYS, *GROUP, "rotation", "hit"]]
    pairs = trained.merge(frame.loc[frame.adapter == "", [*trial, "hit"]], on=trial, suffixes=("_trained", "_base"))
    if pairs.empty:
        return pd.DataFrame(columns=COLUMNS)
    pairs = pairs.rename(columns={"hit_trained": "trained", "hit_base": "base"})
    means = pairs.groupby([*KEYS, *GROUP])[["base", "trained"]].mean()
    table = means.groupby(KEYS).mean().join(intervals(means.trained - means.base, KEYS, DIFFERENCE))
    table = plain(table.join(worst_positions(pairs))).rename(columns={"estimate": "delta"})
    table["p_holm"] = table.groupby("model").p.transform(holm)
    table["significant"] = table.p_holm < ALPHA
    table["worst_significant"] = table.groupby("model").worst_p.transform(holm) < ALPHA
    table["trained_task"] = table.adapter.str.partition("@")[0]
    return table[COLUMNS]


def worst_positions(pairs: pd.DataFrame) -> pd.DataFrame:
    """Each side at its own worst position. The interval is paired, and takes those two positions as given."""
    sides = {}
    for side in ("base", "trained"):
        accuracy = pairs.groupby([*KEYS, "rotation"])[side].transform("mean")
        worst = pairs[accuracy == accuracy.groupby([pairs[key] for key in KEYS]).transform("min")]
        sides[f"worst_{side}"] = worst.groupby([*KEYS, *GROUP])[side].mean()
    both = pd.DataFrame(sides)
    found = intervals(both.worst_trained - both.worst_base, KEYS, DIFFERENCE)[["estimate", "ci_low", "ci_high", "p"]]
    return both.groupby(KEYS).mean().join(found.set_axis(["worst_delta", "worst_low", "worst_high", "worst_p"], axis=1))
