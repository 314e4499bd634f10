"""The error that users are meant to see."""

import re
from collections.abc import Iterable

BRIEF_CHARACTERS = 400
FRAME = re.compile(r'^ +File ".*", line \d+.*\n(?: .*\n)*', re.MULTILINE)


class TrialsError(Exception):
    """Bad input or an unusable environment. The message is one line that names the cause."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> TrialsError:
    return TrialsError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")


def brief(error: BaseException | str) -> str:
    """A library's error on one line. Its cause is often below its first line, and a traceback's is at its end."""
    text = " ".join(FRAME.split(str(error))[-1].split())
    return text[:BRIEF_CHARACTERS] + "…" * (len(text) > BRIEF_CHARACTERS) or type(error).__name__
