"""Does the injected word surface when the model is asked for any word? This is leakage, not report."""

from collections.abc import Iterator

from ..spans import span
from ..trial import Injection, Trial
from .task import Group, Task, wording


def naming(group: Group) -> Iterator[Trial]:
    """Rank the whole bank under three prompts."""
    concept, _ = group.concepts(2)
    choices = {word: [f" {word}"] for word in group.bank}
    prefill = wording(group, "naming", "prefill")
    for kind in ("told", "neutral", "unrelated"):
        prompt = span("text", wording(group, "naming", kind))
        yield Trial(prompt, [Injection(concept, "text", "onward")], concept, choices, prefill, variant=kind)


def trials(group: Group) -> Iterator[Trial]:
    return (trial for trial in naming(group) if trial.variant == "neutral")


NEUTRAL_NAMING = Task(
    "neutral-naming",
    trials,
    None,
    "Say any word; a positive control for the injection",
    ranks=True,
    caveat="That is leakage into any answer, not a report.",
)
