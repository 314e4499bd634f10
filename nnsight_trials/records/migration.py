"""Records of format 1, read as today's. The files themselves never change."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..storage import digest, read_json
from .schema import SCHEMA

CONSTANT = {"wording": "original", "operation": "add", "site": "block", "band": 1}
# Format 1 did not say which study a trial belonged to. Its commands and task names do.
STUDIED = {"protocol": ("yes-no", "naming", "free-text", "salience", "source", "probe")}
RIVALS = ("naming", "free-text", "salience")


def from_format_1(file: pq.ParquetFile, columns: list[str], folder: Path) -> pa.Table:
    def held(*names: str) -> list[Any]:
        table = file.read(list(names))
        return list(zip(*(table[name].to_pylist() for name in names), strict=True))

    def filled(name: str) -> list[Any]:
        if name == "edits":
            extra = {"site": "block", "operation": "add"}
            return [[edit | extra | {"layer": layer} for edit in edits] for edits, layer in held("edits", "layer")]
        if name == "stimulus":
            return [_stimulus(*row) for row in held("prompt", "highlights", "concepts", "expected", "control", "edits")]
        if name in ("study", "rival"):
            studies = _studies(folder)
            found = [(studies.get((task, setup)), task) for task, setup in held("task", "setup")]
            return [study if name == "study" else bool(study) and task in RIVALS for study, task in found]
        return [CONSTANT.get(name)] * file.metadata.num_rows

    stored = file.read([name for name in columns if name in file.schema_arrow.names and name != "edits"])
    return pa.table(
        {
            name: stored[name] if name in stored.column_names else pa.array(filled(name), SCHEMA.field(name).type)
            for name in columns
        }
    )


def _stimulus(prompt: str, highlights: Any, concepts: Any, expected: Any, control: str, edits: Any) -> str:
    drawn = [edit["direction"] for edit in edits] if control != "concept" else []
    return digest(prompt, highlights, concepts, expected, drawn)


def _studies(folder: Path) -> dict[tuple[str, str], str]:
    """The study of each task and setup. A plain sweep's part is called "run"."""
    manifest = read_json(folder / "manifest.json")
    return {
        (task, sweep["setup"]): study
        for run in manifest.get("runs", [manifest])
        for study in {given["command"] for given in run["commands"]} & set(STUDIED)
        for sweep in run["sweeps"].values()
        for task in sweep["tasks"]
        if task in STUDIED[study] and sweep["part"] != "run"
    }
