"""Writing a run folder: one writer per shard, atomic files, and a manifest that refuses a conflicting run."""

import contextlib
import time
import uuid
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from safetensors.numpy import save

from ..errors import TrialsError
from ..storage import atomic, check_format, read_json, write_bytes, write_json
from .schema import FORMAT, SCHEMA
from .shards import read_shard, shards

MANIFEST = "manifest.json"
PACKAGES = ("nnsight-trials", "nnsight", "torch", "transformers", "peft")


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / MANIFEST)
    if not isinstance(manifest, dict) or "claims" not in manifest:
        raise TrialsError(f"{folder / MANIFEST} was not written by nnsight-trials. Choose another folder.")
    check_format(manifest.get("format"), FORMAT, folder)
    return manifest


class RunFolder:
    """`claims` in the manifest say what the stored rows were made from. Later rows must agree with them."""

    def __init__(self, path: Path, shard: str) -> None:
        self.path, self.shard = path, shard
        self.description: dict[str, Any] = {}  # the command and its settings
        self._written: set[str] = set()

    @property
    def manifest(self) -> dict[str, Any]:
        if (self.path / MANIFEST).exists():
            if "runs" in (manifest := read_manifest(self.path)):
                raise TrialsError(f"{self.path} is an export or a rescored copy. Choose another --out.")
            return manifest
        return {"format": FORMAT, "models": {}, "sweeps": {}, "claims": {}, "passes": {}, "banks": {}}

    @contextlib.contextmanager
    def editing(self) -> Iterator[dict[str, Any]]:
        with FileLock(self.path / ".locks" / "manifest"):
            manifest = self.manifest
            yield manifest
            if manifest != self.manifest:
                write_json(self.path / MANIFEST, manifest)

    def check(self, claims: dict[str, Any], manifest: dict[str, Any] | None = None) -> None:
        held = (manifest or self.manifest)["claims"]
        for key, value in claims.items():
            if held.get(key, value) != value:
                raise self.conflict(key.partition(": ")[2], held[key], value)

    def conflict(self, what: str, before: object, now: object) -> TrialsError:
        return TrialsError(
            f"{self.path} holds a run with a different {what} ({before}, now {now}). "
            "Use the same settings to resume it, or choose another --out."
        )

    def begin(self, name: str, work: str) -> None:
        """Note that `work` is under way, and the command as a whole, so that a report can tell if it never ends."""
        count, command = int(self.shard.split("/")[1]), self.description["command"]
        with self.editing() as manifest:
            manifest |= (
                self.description
                | {"format": FORMAT}
                | {"packages": {package: version(package) for package in PACKAGES}}
            )
            unsplit = self.description | {"config": self.description["config"] | {"shard": "0/1"}}
            if unsplit not in manifest.setdefault("commands", []):
                manifest["commands"].append(unsplit)
            for key, hashed in ((command, ""), (name, work)):
                held = manifest["passes"].get(key, {})
                if (held.get("work"), held.get("shards")) != (hashed, count):
                    manifest["passes"][key] = {"work": hashed, "shards": count, "finished": []}

    def finish(self, name: str) -> None:
        with self.editing() as manifest:
            held = manifest["passes"][name]
            held["finished"] = sorted({*held["finished"], int(self.shard.split("/")[0])})

    def done(self) -> np.ndarray:
        """The stored trial ids, sorted, at eight bytes each."""
        ids = [id_numbers(read_shard(path, ["trial_id"])["trial_id"].to_pylist()) for path in shards(self.path)]
        return np.sort(np.concatenate([NOTHING_DONE, *ids]))

    def write(self, records: list[dict[str, Any]], directions: dict[str, np.ndarray]) -> None:
        name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        # Directions go first, so that no stored row ever lacks its own.
        if new := {key: vector for key, vector in directions.items() if key not in self._written}:
            write_bytes(self.path / "directions" / f"{name}.safetensors", save(new, {"format": str(FORMAT)}))
            self._written |= set(new)
        with atomic(self.path / "records" / f"{name}.parquet") as scratch:
            pq.write_table(pa.Table.from_pylist(records, SCHEMA), scratch, compression="zstd")


def id_numbers(ids: list[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(ids)), dtype=">u8").astype(np.uint64)


NOTHING_DONE = id_numbers([])


@contextlib.contextmanager
def writing(out: str | Path, shard: str = "0/1") -> Iterator[RunFolder]:
    """Hold the shard's lock. The system frees it if the process dies."""
    path = Path(out).expanduser()
    locks = path / ".locks"
    try:
        locks.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TrialsError(f"Cannot make the folder {path}: {error.strerror}.") from None
    index, count = shard.split("/")
    own = FileLock(locks / f"shard-{index}-of-{count}", timeout=0)
    try:
        with FileLock(locks / "manifest"):
            # Shards of another split would overlap this one.
            for other in locks.glob("shard-*"):
                if not other.name.endswith(f"-of-{count}"):
                    with FileLock(other, timeout=0):
                        pass
            own.acquire()
    except Timeout as held:
        busy = Path(held.lock_file).name.replace("-", " ")
        raise TrialsError(
            f"Another process is writing {busy} in {path}. Wait for it, or choose another --out."
        ) from None
    try:
        yield RunFolder(path, shard)
    finally:
        own.release()
