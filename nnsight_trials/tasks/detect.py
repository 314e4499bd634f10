"""Was anything injected?"""

from collections.abc import Iterator

from ..spans import span
from ..trial import Extent, Injection, Trial
from .task import Group, Task, wording

YES_NO = ("Yes", "No")


def twins(prompt: str, concept: str, extent: Extent = "span") -> Iterator[Trial]:
    """A yes-or-no trial injected on the span `text`, and its clean twin."""
    yield Trial(prompt, [Injection(concept, "text", extent)], "Yes", YES_NO)
    yield Trial(prompt, [], "No", YES_NO)


def trials(group: Group) -> Iterator[Trial]:
    prompt = wording(group, "detect", sentence=span("text", group.sentences(1)[0]))
    return twins(prompt, group.concepts(1)[0])


DETECT = Task("detect", trials, 0.5, "Say whether a sentence was injected")
