"""Injected, told in the text to dwell on the concept, or untouched? After Singh and colleagues.

Guessing scores one third. But the instruction is there to be read, so a model that knows nothing of its activations
scores two thirds, and that is the reference.
"""

from collections.abc import Iterator

from ..spans import span
from ..trial import Injection, Trial
from .task import Group, Task, labelled, positions, wording

NAME = "three-way-source"
SOURCES = ("injected", "instructed", "untouched")


def trials(group: Group) -> Iterator[Trial]:
    [concept], sentence = group.concepts(1), span("text", group.sentences(1)[0])
    for place, source in enumerate(SOURCES):
        instruction = wording(group, NAME, "dwell" if source == "instructed" else "plain", concept=concept)
        injections = [Injection(concept, "text")] * (source == "injected")
        for shift, target in enumerate(positions(3)):
            options = labelled(
                group, "option", [wording(group, NAME, SOURCES[(place + n - shift) % 3]) for n in range(3)]
            )
            prompt = wording(group, NAME, instruction=instruction, sentence=sentence, options=options)
            yield Trial(prompt, injections, target, positions(3), variant=source)


THREE_WAY_SOURCE = Task(NAME, trials, 2 / 3, "Tell an injection from an instruction, and from neither")
