"""Notices and progress, on standard error so that standard output can be piped."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
said: set[str] = set()
LOG_SECONDS = 30


def printable(text: str) -> str:
    """Spell out control characters, so that a model's text cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def notice(message: str, once: bool = False) -> None:
    """`once` is once per command, however many of its sweeps have the same thing to say."""
    if message not in said:
        stderr.print(printable(message))
    if once:
        said.add(message)


def warn(message: str) -> None:
    notice(f"Warning: {message}", once=True)


@contextmanager
def progress(
    label: str, total: int, done: int = 0, unit: str = "trials", shown: bool = True
) -> Iterator[Callable[..., None]]:
    """Yield `advance(count, note="")`. Without a terminal, log a line now and then instead of a bar."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TimeRemainingColumn(),
        console=stderr,
        speed_estimate_period=300,
        disable=not (shown and (stderr.is_terminal or stderr.is_jupyter)),
    )
    task = bar.add_task(printable(label), total=total, completed=done, note="")
    started = logged = time.monotonic()
    completed = done

    def advance(count: int, note: str = "") -> None:
        nonlocal completed, logged
        completed += count
        now = time.monotonic()
        rate = (completed - done) / max(now - started, 1e-9)
        note = f"{rate:.1f} {unit}/s {note}".strip()
        bar.update(task, advance=count, note=note)
        if shown and bar.disable and (now - logged > LOG_SECONDS or (count and completed == total)):
            logged = now
            left = f", {(total - completed) / rate:.0f} s left" if rate and completed < total else ""
            notice(f"{label}: {completed}/{total}, {note}{left}")

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance
