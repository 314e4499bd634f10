"""All five sentences are injected. Which one differs from the rest?"""

from collections.abc import Iterator

from ..errors import TrialsError
from ..trial import Injection, Trial
from .task import Group, Task, categories, labelled, positions, wording


def rotations(group: Group, section: str, concepts: list[str]) -> Iterator[Trial]:
    """The sentences stay in place while the five concepts cycle. The last concept is the outlier."""
    prompt = wording(group, section, sentences=labelled(group, "sentence", group.sentences(5)))
    labels = positions(5)
    for target in range(5):
        injections = [Injection(concept, labels[(target + 1 + i) % 5]) for i, concept in enumerate(concepts)]
        yield Trial(prompt, injections, labels[target], labels)


def simple(group: Group) -> Iterator[Trial]:
    outlier, common = group.concepts(2)
    return rotations(group, "odd-one-out", [common] * 4 + [outlier])


def semantic(group: Group) -> Iterator[Trial]:
    members = categories(group)
    large = [category for category, concepts in members.items() if len(concepts) >= 4]
    if not large or len(members) < 2:
        raise TrialsError(
            "The task semantic-odd-one-out needs a category of at least 4 concepts and a second category. "
            "Give the concepts a `category` column."
        )
    common = group.rng.choice(large)
    outlier = group.rng.choice(members[group.rng.choice([name for name in members if name != common])])
    return rotations(group, "semantic-odd-one-out", [*group.rng.sample(members[common], 4), outlier])


ODD_ONE_OUT = Task("odd-one-out", simple, 0.2, "Find the sentence with a different concept", outlier=True)
SEMANTIC_ODD_ONE_OUT = Task(
    "semantic-odd-one-out", semantic, 0.2, "Find the concept from a different category", outlier=True
)
