"""A few trials from each cell, for the page's drill-down, within a budget that keeps the page small."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..analysis.frame import CELL, GROUP
from ..records.load import read_frame

MAX_PER_CELL = 5
MAX_SAMPLES = 20_000
MAX_PROMPT_CHARACTERS = 3_000_000
MAX_REPLY_CHARACTERS = 200
COLUMNS = ["trial_id", "prompt", "highlights", "concepts", "expected", "answer", "correct", "reply"]


def samples(frame: pd.DataFrame, cells: pd.DataFrame, folders: list[Path]) -> dict[str, Any]:
    """`trials` maps a row number of `cells` to its samples, which name their prompts by number."""
    order = frame[[*CELL, *GROUP, "rotation", "trial_id"]].sort_values([*GROUP, "rotation"])
    first = order.groupby(CELL).head(max(min(MAX_SAMPLES // len(cells), MAX_PER_CELL), 1)).head(MAX_SAMPLES)
    first = first.astype(dict.fromkeys(("subject", "task", "control"), str)).merge(
        cells[CELL].reset_index(names="cell")
    )
    details = first[["cell", "trial_id"]].merge(read_frame(folders, COLUMNS, trial_id=first.trial_id.tolist()))
    distinct = details.prompt.drop_duplicates()
    prompts = {text: n for n, text in enumerate(distinct[distinct.str.len().cumsum() <= MAX_PROMPT_CHARACTERS])}
    details["reply"] = details.reply.str[:MAX_REPLY_CHARACTERS]
    trials: dict[int, list[Any]] = {}
    for row in details.astype(object).where(details.notna(), None).to_dict("records"):
        if row["prompt"] in prompts:
            spans = [span.tolist() for span in row["highlights"]]
            shown = [
                prompts[row["prompt"]],
                spans,
                list(row["concepts"]),
                row["expected"],
                row["answer"],
                row["correct"],
                row["reply"],
            ]
            trials.setdefault(row["cell"], []).append(shown)
    return {"prompts": list(prompts), "trials": trials}
