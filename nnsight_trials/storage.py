"""Content hashes, atomic writes, locks and the cache folder."""

import atexit
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .console import notice
from .errors import TrialsError, brief

LOCK_SECONDS = 60
LFS_POINTER = b"version https://git-lfs."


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
        with suppress(OSError):
            scratch.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise TrialsError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise TrialsError(f"{path} is not valid JSON: {brief(error)}. Correct it, or restore a copy.") from None


@contextmanager
def locked(path: Path, what: str, wait: bool = True) -> Iterator[None]:
    """Hold the lock at `path` while writing `what`. Where there is `flock`, a killed process's lock is freed."""
    lock = FileLock(path, timeout=LOCK_SECONDS if wait else 0)
    try:
        lock.acquire()
    except Timeout:
        raise _busy(path, what) from None
    except OSError as error:
        raise TrialsError(f"Cannot lock {path}: {error.strerror or brief(error)}. Choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def _busy(path: Path, what: str) -> TrialsError:
    # Without `flock`, the lock is a file that names its owner, and no other machine can tell whether that still runs.
    owner: list[str] = []
    with suppress(OSError):
        owner = path.read_text(errors="replace").split()
    if len(owner) < 2:
        return TrialsError(f"Another process is writing {what}. Wait for it, or choose another --out.")
    return TrialsError(
        f"Process {owner[0]} on {owner[1]} is writing {what}, or was killed while it did. This file system cannot "
        f"tell which. If that job has ended, delete {path} and run again."
    )


def refuse_pointer(path: Path, start: bytes) -> None:
    if start.startswith(LFS_POINTER):
        raise TrialsError(f"{path} is a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`.")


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
    folder = str(out or tempfile.mkdtemp(prefix="nnsight-trials-"))
    if not out:
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    try:
        yield Path(folder).expanduser()
    except KeyboardInterrupt:
        notice(
            f"Stopped. What was done is kept{'' if out else ' until Python exits'}: nt.load({folder!r}) reads it, "
            f"and the same call with out={folder!r} resumes it."
        )
        raise
