"""Holding a run folder for the length of one command."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ..records.folder import RunFolder, writing
from ..settings import Setup
from . import claims


@contextlib.contextmanager
def experiment(config: Setup, out: Path, command: str = "") -> Iterator[RunFolder]:
    """A command that is refused leaves the manifest as it was."""
    with writing(out, config.shard) as folder:
        folder.description = {"command": command or config.command, "config": claims.resolved(config)}
        yield folder
        folder.finish(command or config.command)
