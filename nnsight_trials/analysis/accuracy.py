"""Accuracy per cell, position and variant, differences from the concept, and the six-task profile."""

import pandas as pd

from ..settings import SIX_TASKS
from .frame import CELL, GROUP, RIVAL_VARIANTS, SETTING, TASK, plain, prepared, scorable
from .intervals import DIFFERENCE, holm, intervals


def group_means(frame: pd.DataFrame, keys: list[str], column: str = "hit") -> pd.Series:
    return frame.groupby([*keys, *GROUP])[column].mean()


def accuracy_by(frame: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return intervals(group_means(frame, keys), keys).drop(columns="p").rename(columns={"estimate": "accuracy"})


def cells(records: pd.DataFrame) -> pd.DataFrame:
    """One row per subject, task, layer, strength and control. An unreachable cell has no accuracy."""
    frame = prepared(records)
    frame, usable = frame[frame.hit.notna()], scorable(frame)
    table = frame.groupby(CELL).agg(
        **{name: (name, "first") for name in ("model", "adapter", "recipe", "dose")},
        trials=("hit", "size"),
        reference=("reference", "mean"),
        reachable=("reachable", "all"),
        valid=("valid", "mean"),
        choice_mass=("choice_mass", "mean"),
    )
    strict = intervals(group_means(usable, CELL, "strict"), CELL)[["estimate", "ci_low", "ci_high"]]
    table = table.join(accuracy_by(usable, CELL)).join(strict.set_axis(["strict", "strict_low", "strict_high"], axis=1))
    table["worst_position"] = usable.groupby([*CELL, "rotation"]).hit.mean().groupby(CELL).min()
    table["kl"] = frame[frame.injected].groupby(CELL).kl.mean()
    table["kl_mismatch"] = frame.assign(off=(frame.matched_kl / frame.target_kl - 1).abs()).groupby(CELL).off.mean()
    first = ["model", "task", *SETTING, "control", "accuracy", "ci_low", "ci_high", "worst_position"]
    table = plain(table)
    return table[[*first, *(name for name in table if name not in first)]]


def positions(records: pd.DataFrame) -> pd.DataFrame:
    """Accuracy at each place in the group: the target's position, or an injected trial and then its twin."""
    frame = scorable(records)
    return plain(accuracy_by(frame.assign(position=frame.rotation + 1), [*CELL, "position"]))


def variants(records: pd.DataFrame) -> pd.DataFrame:
    """Accuracy and the rate of "Yes" for each variant, in tasks that have them."""
    frame = scorable(records)
    frame, keys = frame[(frame.variant != "") & ~frame.family.isin(RIVAL_VARIANTS)], [*CELL, "variant"]
    return plain(
        accuracy_by(frame, keys).assign(yes_rate=(frame.answer == "Yes").groupby([frame[key] for key in keys]).mean())
    )


def control_differences(records: pd.DataFrame) -> pd.DataFrame:
    """Control minus concept, paired by group. `p_holm` corrects over each subject and task's table."""
    means = group_means(scorable(records), CELL)
    is_concept = means.index.get_level_values("control") == "concept"
    paired = means[~is_concept].to_frame("control_accuracy").reset_index("control")
    paired = paired.join(means[is_concept].droplevel("control").rename("concept_accuracy"), how="inner")
    paired = paired.set_index("control", append=True)
    table = intervals(paired.control_accuracy - paired.concept_accuracy, CELL, DIFFERENCE)
    table["p_holm"] = table.p.groupby(TASK).transform(holm)
    return plain(paired.groupby(CELL).mean().join(table).rename(columns={"estimate": "delta"}))


def profile(cells: pd.DataFrame) -> pd.DataFrame:
    """The six tasks at each subject's shared setting, from the `cells` table.

    The setting has the best mean of (accuracy − reference) / (1 − reference) over those of the six tasks that
    were run. `thresholded` keeps a score only where its interval clears the reference.
    """
    table = cells[cells.task.isin(SIX_TASKS) & (cells.control == "concept") & cells.accuracy.notna()]
    table = table.assign(score=(table.accuracy - table.reference) / (1 - table.reference))
    setting = ["subject", "dose", "recipe", *SETTING]
    table = table[table.groupby(setting).task.transform("size") == table.groupby("subject").task.transform("nunique")]
    means = table.groupby(setting, as_index=False).agg(mean_score=("score", "mean"))
    table = table.merge(means.sort_values("mean_score", ascending=False, kind="stable").drop_duplicates("subject"))
    table["thresholded"] = table.score.where(table.ci_low > table.reference, 0.0)
    shown = ["accuracy", "ci_low", "ci_high", "reference", "score", "thresholded", "mean_score"]
    return table[[*TASK, *SETTING, *shown]].reset_index(drop=True)
