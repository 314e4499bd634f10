"""Does the injected word surface when the model is asked for any word? This is leakage, not report."""

from collections.abc import Iterator

from ..trial import Trial
from .protocol import naming
from .task import Group, Task


def trials(group: Group) -> Iterator[Trial]:
    return (trial for trial in naming(group) if trial.variant == "neutral")


NEUTRAL_NAMING = Task("neutral-naming", trials, None, "Say any word; a positive control for the injection")
