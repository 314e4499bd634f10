"""The error that users are meant to see."""

from collections.abc import Iterable


class TrialsError(Exception):
    """Bad input or an unusable environment. The message is one line that names the cause."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> TrialsError:
    return TrialsError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")


def brief(error: BaseException | str) -> str:
    """A library's error, cut to its first line."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
