"""The tables of any sweep."""

from collections.abc import Callable

import pandas as pd

from .. import analysis
from .section import planned_by

Tables = dict[str, pd.DataFrame]
GRID_TABLES: list[Callable[[pd.DataFrame], pd.DataFrame]] = [
    analysis.best_cells,
    analysis.positions,
    analysis.control_differences,
    analysis.outcomes,
    analysis.wrong_guesses,
    analysis.scores,
    analysis.wordings,
    analysis.dose_response,
]


def sweep_tables(frame: pd.DataFrame) -> Tables:
    """What describes every trial, and what judges those that no study planned. Empty tables are left out."""
    if frame.empty:
        return {}
    cells = analysis.cells(frame)
    tables = {"cells": cells, "profile": analysis.profile(cells)}
    tables |= {table.__name__: table(frame) for table in (analysis.variants, analysis.answer_distribution)}
    return filled(tables) | grid_tables(planned_by(frame, ""))


def grid_tables(frame: pd.DataFrame) -> Tables:
    return filled({table.__name__: table(frame) for table in GRID_TABLES}) if len(frame) else {}


def filled(tables: Tables) -> Tables:
    return {name: table for name, table in tables.items() if len(table)}
