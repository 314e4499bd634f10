"""Which sentence was injected? After Hahami and colleagues."""

from collections.abc import Iterator
from functools import partial

from ..trial import Injection, Trial
from .task import Group, Task, labelled, positions, wording


def trials(group: Group, count: int) -> Iterator[Trial]:
    prompt = wording(group, "localise", sentences=labelled(group, "sentence", group.sentences(count)))
    [concept] = group.concepts(1)
    for target in positions(count):
        yield Trial(prompt, [Injection(concept, target)], target, positions(count))


def localise(name: str, count: int) -> Task:
    return Task(name, partial(trials, count=count), 1 / count, f"Find the injected sentence among {count}")


LOCALISE = localise("localise", 5)
LOCALISE_N = [localise(f"localise-{count}", count) for count in range(2, 11)]
