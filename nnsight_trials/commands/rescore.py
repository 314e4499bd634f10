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
from ..records.schema import FORMAT, SCHEMA
from ..records.shards import read_shard, shards
from ..storage import atomic, digest, write_json
from ..studies.protocol.tasks import FREE_TEXT
from ..tasks.grading import Grader, grade_columns
from ..tasks.judge import judge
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
    graders, runs, paths = graders_of(tasks, judge_url, judge_model), manifests([folder]), shards(folder)
    banks = {setup: bank for run in runs for setup, bank in run["banks"].items()}
    work = digest([path.name for path in paths], judge_model)
    if not (target / MANIFEST).is_file() or read_manifest(target).get("rescored") != work:
        refuse_occupied(target)

    def describe(finished: list[int]) -> None:
        own = {"rescoring": {"work": work, "shards": 1, "finished": finished}}
        marked = [run | {"passes": run["passes"] | own} for run in runs]
        write_json(target / MANIFEST, {"format": FORMAT, "claims": {}, "rescored": work, "runs": marked})

    # Rules are quick and may have been edited, so only a judge's work is kept from last time.
    left = [path for path in paths if not (judge_url and (target / "records" / path.name).exists())]
    with writing(target), progress("rescoring", len(paths), len(paths) - len(left), "files") as advance:
        describe([])
        copy_directions([folder], target)
        for path in left:
            rows = [regraded(row, graders, banks) for row in read_shard(path).to_pylist()]
            with atomic(target / "records" / path.name) as scratch:
                pq.write_table(pa.Table.from_pylist(rows, SCHEMA), scratch, compression="zstd")
            advance(1)
        describe([0])
    return target


def regraded(row: dict[str, Any], graders: dict[str, tuple[Grader, str]], banks: dict[str, Any]) -> dict[str, Any]:
    if row["reply"] is None or row["task"] not in graders:
        return row
    grade, label = graders[row["task"]]
    try:
        return row | grade_columns(grade(row["reply"], row["expected"], banks[row["setup"]]), label)
    except TrialsError:
        raise
    except Exception as error:
        raise TrialsError(f"The grader of {row['task']} failed on trial {row['trial_id']}: {error!r}") from error


def graders_of(tasks: Sequence[Any], url: str | None, model: str | None) -> dict[str, tuple[Grader, str]]:
    if bool(url) != bool(model):
        raise TrialsError("A judge needs both --judge-url and --judge-model.")
    known = [*BUILT_IN.values(), FREE_TEXT, *map(find_task, tasks)]
    graders = {task.name: (task.grade, "rule") for task in known}
    if url and model:
        judged = judge(url, model), f"model-labelled: {model}"
        graders |= {task.name: judged for task in known if task.grade is grade_report}
    return graders
