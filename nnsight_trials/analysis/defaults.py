"""What a table of trials must hold, and what stands in for the columns that it lacks."""

import numpy as np
import pandas as pd

from ..errors import TrialsError

DEFAULT_AXES = {"wording": "original", "operation": "add", "site": "block", "band": 1}
# Guessing these would pool trials that differ, or count related ones as independent.
NEEDED = {
    "layer": "layer",
    "strength": "strength",
    "group": "group (equal for trials that share their stimuli)",
    "correct": "correct (or answer and expected)",
}
FILLED = {"model": "model", "task": "task", "control": "concept", "seed": 0, "injected": True, "reachable": True,
          "valid": True, "rival": False, "joint": False, "relayed": False, **DEFAULT_AXES}  # fmt: skip
BLANK = ["revision", "adapter", "adapter_hash", "setup", "recipe", "dose", "task_hash", "parts_hash", "study",
         "ablated", "variant", "expected",
         "answer", "outcome", "scores", "grader", "stimulus", "prompt"]  # fmt: skip
UNMEASURED = ["reference", "choice_mass", "kl", "target_kl", "matched_kl"]
LISTS = ["concepts", "labels", "logprobs", "clean_logprobs"]


def with_axes(table: pd.DataFrame) -> pd.DataFrame:
    return filled(table, DEFAULT_AXES)


def filled(table: pd.DataFrame, defaults: dict[str, object]) -> pd.DataFrame:
    gaps = [name for name in defaults if name in table and table[name].hasnans]
    mended = {name: table[name].astype(object).fillna(defaults[name]).infer_objects() for name in gaps}
    return table.assign(**{name: value for name, value in defaults.items() if name not in table}, **mended)


def completed(records: pd.DataFrame) -> pd.DataFrame:
    """Records with every column that the statistics read, bar each trial's place in its group."""
    if not isinstance(records, pd.DataFrame):
        raise TrialsError(f"Give a DataFrame of trials, as `load` returns, not a {type(records).__name__}.")
    if "correct" not in records and {"answer", "expected"} <= set(records):
        right = records.answer.astype(object) == records.expected.astype(object)
        records = records.assign(correct=right.astype("boolean").mask(records.expected.isna()))
    if missing := [text for name, text in NEEDED.items() if name not in records]:
        raise TrialsError(f"The table of trials lacks these columns: {', '.join(missing)}.")
    if empty := [name for name in ("layer", "strength", "group") if records[name].hasnans]:
        raise TrialsError(f"The table of trials has empty values in: {', '.join(empty)}.")
    if not records.correct.dropna().isin([True, False]).all():
        raise TrialsError("The column `correct` must hold True, False or nothing.")
    absent = dict.fromkeys(BLANK, "") | dict.fromkeys(UNMEASURED, np.nan) | dict.fromkeys(LISTS)
    return filled(records, FILLED).assign(**{name: value for name, value in absent.items() if name not in records})
