"""Reading records from run folders, exports and Hub datasets."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import TrialsError, unknown
from .folder import MANIFEST, NOTHING_DONE, id_numbers, read_manifest
from .schema import SCHEMA
from .shards import read_shard, shards

Source = str | Path
HUB_ID = re.compile(r"(?:hf://datasets/|hf:)?([\w-][\w.-]*/[\w.-]+)")


def locate(sources: Sequence[Source]) -> list[Path]:
    """A folder for each source. A Hub dataset is downloaded."""
    if not sources:
        raise TrialsError("Give at least one run folder, export or Hub dataset id.")
    folders = []
    for source in sources:
        folder = Path(source).expanduser()
        # A mistyped path under a real folder is not worth a request to the Hub.
        remote = isinstance(source, str) and not folder.parent.exists() and HUB_ID.fullmatch(source)
        if remote:
            from .hub import download

            folder = download(remote[1])
        if not (folder / MANIFEST).is_file():
            raise TrialsError(f"{source} is not a run folder or an export: it has no {MANIFEST}.")
        folders.append(folder)
    return folders


def manifests(folders: Sequence[Path]) -> list[dict[str, Any]]:
    """An export carries the manifest of each run in it."""
    found = [read_manifest(folder) for folder in folders]
    return [run for manifest in found for run in manifest.get("runs", [manifest])]


def tables(folders: Sequence[Path], columns: Sequence[str] | None = None, **options: Any) -> Iterator[pa.Table]:
    """Shard by shard. A trial that is stored more than once comes from the first folder that has it."""
    paths = [path for folder in folders for path in shards(folder)]
    ids = [id_numbers(read_shard(path, ["trial_id"])["trial_id"].to_pylist()) for path in paths]
    first = ~pd.Index(np.concatenate([NOTHING_DONE, *ids])).duplicated()
    starts = np.cumsum([0, *map(len, ids)])
    for path, start, end in zip(paths, starts, starts[1:], strict=False):
        table = read_shard(path, columns and list(columns), **options)  # type: ignore[arg-type]
        yield table if first[start:end].all() else table.filter(first[start:end])


def read_frame(folders: Sequence[Path], columns: Sequence[str] | None = None, **only: Any) -> pd.DataFrame:
    """Records whose columns hold one of the values in `only`."""
    wanted = list(columns or SCHEMA.names)
    if strange := [name for name in wanted if name not in SCHEMA.names]:
        raise unknown("column", strange[0], SCHEMA.names)
    parts = [SCHEMA.empty_table().select(wanted)]
    for table in tables(folders, list(dict.fromkeys([*wanted, *only]))):
        for name, values in only.items():
            table = table.filter(pc.is_in(table[name], pa.array(values, table[name].type)))
        parts.append(table.select(wanted).cast(parts[0].schema))
    return pa.concat_tables(parts).to_pandas()


def load(*sources: Source, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """The records of run folders, exports or Hub datasets, with each trial once."""
    folders = locate(sources)
    frame = read_frame(folders, columns)
    order = [
        name
        for name in ("model", "adapter", "task", "layer", "strength", "control", "seed", "group", "rotation")
        if name in frame
    ]
    frame = frame.sort_values(order, kind="stable", na_position="first", ignore_index=True) if order else frame
    if len(folders) == 1:
        frame.attrs["folder"] = str(folders[0])
    return frame


def unfinished(runs: Sequence[dict[str, Any]]) -> bool:
    """Whether some shard of some pass has yet to finish, across all these manifests."""
    finished: dict[tuple[str, str, int], set[int]] = {}
    for manifest in runs:
        for name, held in manifest["passes"].items():
            finished.setdefault((name, held["work"], held["shards"]), set()).update(held["finished"])
    return any(len(done) < count for (_, _, count), done in finished.items())
