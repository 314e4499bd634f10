"""Records made ready for statistics: each trial once, whole groups only, and unlike runs kept apart."""

import numpy as np
import pandas as pd

RUN = ["model", "revision", "adapter", "adapter_hash", "setup", "recipe", "dose"]
TASK = ["subject", "task"]
CELL = [*TASK, "layer", "strength", "control"]
GROUP = ["seed", "group"]
SETTING = ["layer", "strength"]
TEXTS = [*RUN, "task", "variant", "control", "expected", "answer", "outcome", "scores", "grader"]
NUMBERS = [*SETTING, *GROUP, "rotation", "group_size", "injected", "reachable", "reference", "correct", "valid",
           "choice_mass", "kl", "target_kl", "matched_kl"]  # fmt: skip
LIGHT = ["trial_id", *TEXTS, *NUMBERS]

# These compare their variants, so pooling them would mean nothing. Each counts as a task, such as "naming: told".
RIVAL_VARIANTS = ["naming", "free-text", "salience"]


def prepared(records: pd.DataFrame) -> pd.DataFrame:
    """Adds `subject`, `family`, `hit` and `strict`. Preparing twice changes nothing."""
    if "subject" in records:
        return records
    frame = records.drop_duplicates("trial_id") if "trial_id" in records else records
    frame = frame.assign(**{name: as_category(frame[name]) for name in TEXTS if name in frame})
    frame["subject"] = subjects(frame)
    frame["hit"] = frame.correct.astype("Float64").astype(float)
    frame["strict"] = frame.hit * frame.valid
    # A part of a group would weight the positions unevenly.
    whole = frame.groupby([*CELL, *GROUP]).rotation.transform("size") == frame.group_size
    frame = (frame if whole.all() else frame[whole]).reset_index(drop=True)
    frame["family"] = frame.task
    if (apart := frame.task.isin(RIVAL_VARIANTS)).any():
        frame["task"] = as_category(
            frame.task.astype(str).mask(apart, frame.task.astype(str) + ": " + frame.variant.astype(str))
        )
    return frame


def as_category(values: pd.Series) -> pd.Series:
    """Sorted categories, so that results do not depend on the order of the shards. Null becomes ""."""
    values = values.astype("category")
    return values.cat.set_categories(sorted({*values.cat.categories, ""})).fillna("")


def subjects(frame: pd.DataFrame) -> pd.Categorical:
    grouped = frame.groupby([*RUN, "task"])
    runs = grouped.size().index.to_frame(index=False).astype(str)
    runs["subject"] = runs.model + (" + " + runs.adapter).where(runs.adapter != "", "")
    for column in ("recipe", "dose", "adapter_hash", "revision", "setup"):
        mixed = runs.groupby(["subject", "task"])[column].transform("nunique") > 1
        mixed = mixed.groupby(runs.subject).transform("any")  # so that a run's tasks stay together
        detail = runs[column] if column in ("recipe", "dose") else f"{column.split('_')[0]} " + runs[column].str[:6]
        runs["subject"] += (" [" + detail + "]").where(mixed, "")
    codes, names = pd.factorize(runs.subject, sort=True)
    return pd.Categorical.from_codes(np.asarray(codes)[grouped.ngroup().to_numpy()], names)


def scorable(records: pd.DataFrame) -> pd.DataFrame:
    """Trials with a right answer, in cells where the edit can reach it."""
    frame = prepared(records)
    keep = frame.hit.notna() & frame.groupby(CELL).reachable.transform("all")
    return frame if keep.all() else frame[keep]


def plain(table: pd.DataFrame) -> pd.DataFrame:
    """A result with ordinary columns and text."""
    table = table.reset_index(drop=table.index.names == [None])
    return table.astype({name: str for name in table if isinstance(table[name].dtype, pd.CategoricalDtype)})
