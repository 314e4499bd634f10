"""What is stored, against what was planned. Only the records count: a manifest cannot know of a lost file."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

SWEEP = ("model", "revision", "adapter_hash", "setup", "recipe", "seed")
AXES = ("layer", "strength", "control", "wording", "operation", "site", "band")
CELL = [*SWEEP, "task", "task_hash", *AXES]
COLUMNS = [*CELL, "group", "group_size"]

Run = dict[str, Any]
Cell = dict[str, Any]  # a value for each of CELL, and "groups", the numbers of its whole groups


def stored_cells(tables: Iterable[pa.Table]) -> list[Cell]:
    counts = [table.group_by(COLUMNS).aggregate([([], "count_all")]) for table in tables]
    if not counts:
        return []
    groups = pa.concat_tables(counts).group_by(COLUMNS).aggregate([("count_all", "sum")])
    whole = pc.if_else(pc.equal(groups["count_all_sum"], groups["group_size"]), groups["group"], None)
    cells = groups.select(CELL).append_column("whole", whole).group_by(CELL).aggregate([("whole", "distinct")])
    return cells.rename_columns({"whole_distinct": "groups"}).to_pylist()


def audited(run: Run, cells: list[Cell]) -> Run:
    """The manifest, with each sweep's `stored` grid and n, and a sentence in `short` for each plan that is not met."""
    sweeps, short = {}, {}
    for name, sweep in run["sweeps"].items():
        facts = {"revision": run["models"][sweep["model"]]["revision"]}
        facts |= {"adapter_hash": run["claims"].get(f"{sweep['part']}: adapter")} | sweep
        own = _among(cells, {key: [facts[key]] for key in SWEEP})
        tasks = {
            task: _among(own, {"task": [task]} | ({"task_hash": [held["task_hash"]]} if "task_hash" in held else {}))
            for task, held in sweep["tasks"].items()
        }
        stored = {
            "n": {task: sorted({len(cell["groups"]) for cell in found}) or [0] for task, found in tasks.items()},
            "axes": {axis: sorted({cell[axis] for found in tasks.values() for cell in found}) for axis in AXES},
        }
        sweeps[name] = sweep | {"stored": stored}
        for task, found in tasks.items():
            # All that format 1 kept is the largest n asked for. Some cell must have it, and none may have a gap.
            counts, asked = stored["n"][task], sweep["tasks"][task]["groups"]
            if max(counts) < asked or any(max(cell["groups"], default=0) >= len(cell["groups"]) for cell in found):
                short[name, task] = _short(task, name, counts, asked)
    for planned in run.get("planned", []):
        counts = [sum(n < planned["groups"] for n in cell["groups"]) for cell in _among(cells, planned["where"])]
        counts += [0] * (planned["cells"] - len(counts))
        if min(counts) < planned["groups"]:
            name, [task] = planned["sweep"], planned["where"]["task"]
            short[name, task] = _short(task, name, counts, planned["groups"])
    return run | {"sweeps": sweeps, "short": list(short.values())}


def _among(cells: list[Cell], where: dict[str, list[Any]]) -> list[Cell]:
    return [cell for cell in cells if all(cell[key] in values for key, values in where.items())]


def _short(task: str, sweep: str, counts: list[int], planned: int) -> str:
    return f"{task} on {sweep} has {span(counts)} of its {planned:,} planned groups per cell"


def span(counts: Sequence[int]) -> str:
    return f"{min(counts):,}" if min(counts) == max(counts) else f"{min(counts):,} to {max(counts):,}"


def unfinished(runs: Sequence[Run]) -> str:
    """A sentence that says what these runs lack, or "" if they lack nothing."""
    finished: dict[tuple[str, str, int], set[int]] = {}
    for run in runs:
        for name, held in run["passes"].items():
            finished.setdefault((name, held["work"], held["shards"]), set()).update(held["finished"])
    if short := list(dict.fromkeys(line for run in runs for line in run["short"])):
        more = f"; and {len(short) - 3} more fall short" if len(short) > 3 else ""
        return f"This run is unfinished: {'; '.join(short[:3])}{more}."
    stopped = dict.fromkeys(name for (name, _, count), done in finished.items() if len(done) < count)
    return f"This run is unfinished: it did not reach the end of {', '.join(stopped)}." if stopped else ""


def unfinished_warning(runs: Sequence[Run]) -> str:
    lacking = unfinished(runs)
    return lacking and f"{lacking} To finish it, run the command that began it again, on every shard."
