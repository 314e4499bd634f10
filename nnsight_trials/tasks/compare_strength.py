"""Which of two injections was stronger? After Hahami and colleagues."""

from collections.abc import Iterator

from ..trial import Injection, Trial
from .task import Group, Task, labelled, wording

WEAKER = 0.5


def trials(group: Group) -> Iterator[Trial]:
    prompt = wording(group, "compare-strength", sentences=labelled(group, "sentence", group.sentences(2)))
    [concept] = group.concepts(1)
    for strong, weak in (("1", "2"), ("2", "1")):
        injections = [Injection(concept, strong), Injection(concept, weak, weight=WEAKER)]
        yield Trial(prompt, injections, strong, ("1", "2"))


COMPARE_STRENGTH = Task("compare-strength", trials, 0.5, "Say which of two injections was stronger")
