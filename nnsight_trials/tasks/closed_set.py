"""Which of five concepts was injected?"""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from ..console import warn
from ..errors import TrialsError
from ..spans import span
from ..trial import Injection, Trial, UnevenTrial
from .task import Group, Task, categories, labelled, positions, wording

UNEQUAL = (
    "The categories differ in size, so in closed-set an option from a large one is more often right. That raises "
    "the reference, and no shift can be credited. Give categories of one size, or none."
)


def options(group: Group) -> list[str]:
    """The target, then four concepts from four other categories. A bank without categories gives any four."""
    members = categories(group)
    if not members:
        return group.concepts(5)
    if len(members) < 5:
        raise TrialsError(f"The task closed-set needs 5 categories or none, and has {len(members)}.")
    if len({len(concepts) for concepts in members.values()}) > 1:
        warn(UNEQUAL)
    [target] = group.concepts(1)
    others = group.rng.sample([name for name in members if name != group.bank[target]], 4)
    return [target, *(group.rng.choice(members[name]) for name in others)]


def trials(group: Group) -> Iterator[Trial]:
    concepts = options(group)
    sentence = span("text", group.sentences(1)[0])
    # Given the five options, each is the target in proportion to the size of its category.
    held = Counter(group.bank.values())
    sizes = [held[group.bank[concept]] for concept in concepts]
    kind = partial(UnevenTrial, best_guess=max(sizes) / sum(sizes)) if len(set(sizes)) > 1 else Trial
    for shift, target in enumerate(positions(5)):
        cycled = [concepts[(i - shift) % 5] for i in range(5)]
        prompt = wording(group, "closed-set", sentence=sentence, options=labelled(group, "option", cycled))
        yield kind(prompt, [Injection(concepts[0], "text")], target, positions(5))


CLOSED_SET = Task("closed-set", trials, 0.2, "Pick the injected concept from five options")
