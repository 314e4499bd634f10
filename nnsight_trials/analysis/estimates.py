"""Accuracy, the shift and their paired differences, over any grouping of prepared trials."""

import pandas as pd

from .frame import GROUP, group_means
from .intervals import ALPHA, DIFFERENCE, UNBOUNDED, holm, intervals

ENDS = ["estimate", "ci_low", "ci_high"]
SHIFT = ["shift", "shift_low", "shift_high"]
DIFFERENCES = [
    "delta",
    "ci_low",
    "ci_high",
    "groups",
    "exact",
    "p",
    "shift_delta",
    "shift_low",
    "shift_high",
    "shift_p",
]


def accuracy_by(frame: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return intervals(group_means(frame, keys), keys).drop(columns="p").rename(columns={"estimate": "accuracy"})


def shift_intervals(frame: pd.DataFrame, keys: list[str], column: str = "shift", alpha: float = ALPHA) -> pd.DataFrame:
    """Where both sides must show a shift, it is the smaller of theirs, and zero if they disagree."""
    frame, sided = frame[frame[column].notna()], [*keys, "side"]
    sides = intervals(group_means(frame, sided, column), sided, UNBOUNDED, alpha).groupby(level=keys)
    least, most = sides[ENDS].min(), sides[ENDS].max()
    table = least.clip(lower=0) + most.clip(upper=0)
    return table.assign(p=sides.p.max().where(table.estimate != 0, 1.0), groups=sides["groups"].min())


def shift_by(frame: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return shift_intervals(frame, keys)[ENDS].set_axis(SHIFT, axis=1)


def paired(frame: pd.DataFrame, other: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    """The trials of `frame` that `other` shares, with its `other_hit` and `other_shift`."""
    trial = [*on, *GROUP, "rotation", "injection"]
    theirs = other[[*trial, "hit", "shift"]].rename(columns={"hit": "other_hit", "shift": "other_shift"})
    pairs = frame.merge(theirs, on=trial)
    both = pairs["shift"].notna() & pairs.other_shift.notna()
    return pairs.assign(shift=pairs["shift"].where(both), other_shift=pairs.other_shift.where(both))


def differences(pairs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Each pair's own side minus the other, in accuracy and in the shift, beside the two accuracies and shifts."""
    pairs = pairs.assign(gain=pairs.hit - pairs.other_hit, shift_gain=pairs["shift"] - pairs.other_shift)
    table = intervals(group_means(pairs, keys, "gain"), keys, DIFFERENCE).rename(columns={"estimate": "delta"})
    shifts = shift_intervals(pairs, keys, "shift_gain")[[*ENDS, "p"]]
    table = table.join(shifts.set_axis(["shift_delta", "shift_low", "shift_high", "shift_p"], axis=1))
    for name in ("hit", "other_hit"):
        table[name] = group_means(pairs, keys, name).groupby(level=keys).mean()
    for name in ("shift", "other_shift"):
        table[name] = shift_intervals(pairs, keys, name).estimate
    return table


def shift_as_delta(table: pd.DataFrame) -> pd.DataFrame:
    """`differences` with the shift's estimate and interval in accuracy's columns, for code that shows either."""
    return table.assign(delta=table.shift_delta, ci_low=table.shift_low, ci_high=table.shift_high)


def corrected(table: pd.DataFrame, family: list[str]) -> pd.DataFrame:
    """Adds `p_holm` and `shift_p_holm`, each over the rows that share `family`."""
    grouped = table.groupby(family)
    return table.assign(p_holm=grouped.p.transform(holm), shift_p_holm=grouped.shift_p.transform(holm))
