"""Stored trials, with all that it takes to run them again without this package."""

import json
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from ..errors import TrialsError
from ..records.load import Source, locate, tables

HEAD = ("trial_id", "model", "revision", "adapter", "task", "layer", "strength", "control", "group", "rotation",
        "prompt", "highlights", "expected", "answer", "input_ids")  # fmt: skip
COLUMNS = [*HEAD, "edits", "choices", "labels", "logprobs", "generated_ids", "reply"]


def show(source: Source, sample: int | None = None, seed: int = 0) -> Iterator[dict[str, Any]]:
    """Every trial, or a uniform sample. Each edit's `vector` is what was added, already scaled."""
    [folder] = locate([source])
    total = sum(len(table) for table in tables([folder], ["trial_id"]))
    if sample is not None and sample < 1:
        raise TrialsError("A sample needs at least 1 trial.")
    wanted = np.zeros(total, dtype=bool)
    wanted[np.random.default_rng(seed).permutation(total)[:sample]] = True
    homes, start = direction_files(folder), 0

    @lru_cache(maxsize=1024)
    def direction(key: str) -> np.ndarray:
        if key not in homes:
            raise TrialsError(f"{folder / 'directions'} lacks the vector {key}, so its trials cannot be replayed.")
        with safe_open(homes[key], "np") as file:
            return file.get_tensor(key)

    for table in tables([folder], COLUMNS):
        for row in table.filter(wanted[start : start + len(table)]).to_pylist():
            edits = [
                {"vector": (np.float32(edit.pop("scale")) * direction(edit.pop("direction"))).tolist(), **edit}
                for edit in row["edits"]
            ]
            yield {key: row[key] for key in HEAD} | {"edits": edits} | outcome(row)
        start += len(table)


def outcome(row: dict[str, Any]) -> dict[str, Any]:
    if row["choices"] is None:
        return {"generated_ids": row["generated_ids"], "reply": row["reply"]}
    return {"choices": json.loads(row["choices"]), "logprobs": dict(zip(row["labels"], row["logprobs"], strict=True))}


def direction_files(folder: Path) -> dict[str, Path]:
    homes: dict[str, Path] = {}
    for path in sorted((folder / "directions").glob("[!.]*.safetensors")):
        with safe_open(path, "np") as file:
            homes |= dict.fromkeys(file.keys(), path)
    return homes
