"""The Parquet files of a run folder or an export."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import TrialsError, brief
from ..storage import check_format
from .migration import from_format_1
from .schema import FORMAT, SCHEMA


def shards(folder: Path) -> list[Path]:
    found = [path for name in ("records", "data") for path in (folder / name).glob("*.parquet")]
    return sorted(path for path in found if not path.name.startswith("."))


def read_shard(path: Path, columns: list[str] | None = None, **options: Any) -> pa.Table:
    try:
        file = pq.ParquetFile(path, **options)
        stated = (file.schema_arrow.metadata or {}).get(b"nnsight_trials_format")
        if stated is None:
            raise TrialsError(f"{path} was not written by nnsight-trials. Move it out of the folder.")
        check_format(int(stated), FORMAT, path)
        if int(stated) == FORMAT:
            return file.read(columns)
        return from_format_1(file, columns or SCHEMA.names, path.parent.parent)
    except (pa.ArrowException, OSError) as error:
        raise TrialsError(f"Cannot read {path}: {brief(error)} Delete it, and a rerun will redo its trials.") from None
