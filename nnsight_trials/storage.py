"""Content hashes, atomic writes and the cache folder."""

import atexit
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .console import notice
from .errors import TrialsError, brief


def digest(*parts: object) -> str:
    """Sixteen hex digits that identify JSON-like values or bytes. Stored ids depend on this."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:16]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` only once it is whole and on disk."""
    # Parquet readers skip names that start with a dot, so a killed writer leaves nothing visible.
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        cause = error.strerror or brief(error)
        raise TrialsError(f"Cannot write {path}: {cause}. What was saved is intact.") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise TrialsError(f"{path} is not valid JSON: {brief(error)}.") from None


def check_format(found: object, supported: int, what: object) -> None:
    if found not in range(1, supported + 1):
        raise TrialsError(
            f"{what} has format {found}, and this release reads up to {supported}. Upgrade nnsight-trials."
        )


def cache_folder() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("NNSIGHT_TRIALS_CACHE") or root / "nnsight-trials")


@contextmanager
def folder_or_scratch(out: str | Path | None) -> Iterator[Path]:
    """Without `out`, a folder that lasts until Python exits, so that its trials can still be shown or resumed."""
    if out:
        yield Path(out).expanduser()
        return
    scratch = tempfile.mkdtemp(prefix="nnsight-trials-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    try:
        yield Path(scratch)
    except KeyboardInterrupt:
        notice(f"Stopped. What was done is kept until Python exits: pass out={scratch!r} to resume it.")
        raise
