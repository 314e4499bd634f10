"""Grading stored replies again, without the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..console import progress
from ..errors import TrialsError
from ..records.export import copy_directions, refuse_occupied
from ..records.folder import MANIFEST, read_manifest, writing
from ..records.load import Source, locate, manifests
from ..records.schema import SCHEMA
from ..records.shards import read_shard, shards
from ..storage import atomic, digest, write_json
from ..tasks.grading import Grader, grade_columns
from ..tasks.judge import judge
from ..tasks.protocol import FREE_TEXT
from ..tasks.registry import BUILT_IN, find_task
from ..tasks.report_grading import grade_report


def rescore(
    source: Source,
    *,
    out: str | Path,
    tasks: Sequence[Any] = (),
    judge_url: str | None = None,
    judge_model: str | None = None,
) -> Path:
    """Copy a run to `out`, grading each generated reply again. Running it again resumes it.

    Built-in tasks use today's rules, and `tasks` supplies others' graders. A judge grades the thought reports.
    """
    [folder], target = locate([source]), Path(out).expanduser()
    graders = graders_of(tasks, judge_url, judge_model)
    banks = {setup: bank for run in manifests([folder]) for setup, bank in run["banks"].items()}
    paths = shards(folder)
    mark = digest([path.name for path in paths], sorted((name, label) for name, (_, label) in graders.items()))
    if not (target / MANIFEST).is_file() or read_manifest(target).get("rescored") != mark:
        refuse_occupied(target)
    left = [path for path in paths if not (target / "records" / path.name).exists()]
    with writing(target), progress("rescoring", len(paths), len(paths) - len(left), "files") as advance:
        runs = manifests([folder])
        write_json(target / MANIFEST, {"format": runs[0]["format"], "claims": {}, "rescored": mark, "runs": runs})
        copy_directions([folder], target)
        for path in left:
            rows = read_shard(path).to_pylist()
            for row in rows:
                if row["reply"] is not None and row["task"] in graders:
                    grade, label = graders[row["task"]]
                    row |= grade_columns(grade(row["reply"], row["expected"], banks[row["setup"]]), label)
            with atomic(target / "records" / path.name) as scratch:
                pq.write_table(pa.Table.from_pylist(rows, SCHEMA), scratch, compression="zstd")
            advance(1)
    return target


def graders_of(tasks: Sequence[Any], url: str | None, model: str | None) -> dict[str, tuple[Grader, str]]:
    if bool(url) != bool(model):
        raise TrialsError("A judge needs both --judge-url and --judge-model.")
    known = [*BUILT_IN.values(), FREE_TEXT, *map(find_task, tasks)]
    graders = {task.name: (task.grade, "rule") for task in known}
    if url and model:
        judged = judge(url, model), f"model-labelled: {model}"
        graders |= {task.name: judged for task in known if task.grade is grade_report}
    return graders
