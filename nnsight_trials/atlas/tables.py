"""Every table of a report."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from .. import analysis
from ..analysis.frame import LIGHT, SETTING, prepared
from ..records.load import read_frame
from ..studies.protocol import measures

Tables = dict[str, pd.DataFrame]
GRID_TABLES: list[Callable[[pd.DataFrame], pd.DataFrame]] = [
    analysis.best_cells,
    analysis.positions,
    analysis.control_differences,
    analysis.outcomes,
    analysis.wrong_guesses,
    analysis.scores,
    analysis.transfer,
]
PROBED_TASKS = ["probe", "detect-token"]


def read_light(folders: list[Path]) -> tuple[pd.DataFrame, int]:
    """The columns that most tables need, and how many trials are left out for want of a whole group."""
    records = read_frame(folders, LIGHT)
    frame = prepared(records)
    return frame, len(records) - len(frame)


def all_tables(frame: pd.DataFrame, folders: list[Path], runs: list[dict[str, Any]]) -> Tables:
    tables = sweep_tables(frame) if len(frame) else {}
    if frame.family.isin(measures.TASKS).any():
        heavy = ["labels", "logprobs", "prompt", "concepts"]
        tables |= protocol_tables(read_frame(folders, [*LIGHT, *heavy], task=measures.TASKS))
    if frame.family.isin(PROBED_TASKS).any():
        tables["probe"] = analysis.probe(
            read_frame(folders, [*LIGHT, "logprobs", "concepts", "activation"], task=PROBED_TASKS)
        )
    tables |= training_tables(runs) | calibration_tables(runs)
    return {name: table for name, table in tables.items() if len(table)}


def sweep_tables(frame: pd.DataFrame) -> Tables:
    cells = analysis.cells(frame)
    tables = {"cells": cells, "profile": analysis.profile(cells)}
    tables |= {table.__name__: table(frame) for table in (analysis.variants, analysis.answer_distribution)}
    # The protocol's tasks are judged by its own checks.
    if len(own := frame[~frame.family.isin([*measures.TASKS, "probe"])]):
        tables |= {table.__name__: table(own) for table in GRID_TABLES}
    return tables


def protocol_tables(records: pd.DataFrame) -> Tables:
    frame = measures.protocol_frame(records)
    rises = measures.yes_no_rises(frame)
    return {
        "protocol": analysis.verdicts(records),
        "yes_no": measures.yes_no_summary(rises),
        "yes_no_settings": measures.yes_no_table(rises, SETTING),
        "naming": measures.naming_table(frame, []),
        "naming_settings": measures.naming_table(frame, SETTING),
        "free_text_settings": measures.rate_table(frame, "free-text", SETTING),
        "salience": measures.rate_table(frame, "salience", []),
        "source_pairs": measures.source_pairs(frame),
    }


def training_tables(runs: list[dict[str, Any]]) -> Tables:
    """An invalid run keeps its row in `training` and its curves, and has no other results."""
    held = list({(one["model"], one["name"]): one for run in runs for one in run.get("training", {}).values()}.values())
    several = len({one["model"] for one in held}) > 1
    names = [f"{one['model']} + {one['name']}" if several else one["name"] for one in held]
    shown = ["model", "name", "task", "seed", "layer", "strength", "status", "chosen_step", "score", "drift"]
    return {
        "training": pd.DataFrame(held, columns=shown),
        "training_losses": pd.DataFrame(
            {"run": name, "step": step, "loss": loss}
            for name, one in zip(names, held, strict=True)
            for step, loss in enumerate(one["losses"], 1)
        ),
        "training_validations": pd.DataFrame(
            {"run": name, **found, "chosen": found["step"] == one["chosen_step"]}
            for name, one in zip(names, held, strict=True)
            for found in one["validations"]
        ),
    }


def calibration_tables(runs: list[dict[str, Any]]) -> Tables:
    held = {model: tables for run in runs for model, tables in run.get("calibration", {}).items()}
    if not held:
        return {}
    doses, health = (
        pd.concat([pd.DataFrame({"model": model, **tables[name]}) for model, tables in held.items()], ignore_index=True)
        for name in ("doses", "vector_health")
    )
    faults = health.groupby(["model", "layer"])[["collinear", "sink_aligned", "raises_own_word"]].mean()
    return {
        "calibration": doses,
        "suggested_ranges": suggested_ranges(doses).join(faults, on=["model", "layer"]),
        "vector_health": health,
    }


def suggested_ranges(doses: pd.DataFrame) -> pd.DataFrame:
    usable = doses.strength.where(doses.regime == "usable").groupby([doses.model, doses.layer, doses.dose])
    return usable.agg(lowest_strength="min", highest_strength="max").reset_index()
