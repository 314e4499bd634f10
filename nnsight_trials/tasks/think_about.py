"""Can the model hold a concept in mind when told to? After Lindsey. Nothing is injected.

The copy is written for the model, so that every instruction is read on the same tokens. Any mention of a word raises
its cosine, so one instruction only mentions it.
"""

from collections.abc import Iterator

from ..spans import span
from ..trial import Trial
from .task import Group, Task, wording

INSTRUCTIONS = ("think", "avoid", "mention", "neutral")
MOST_WATCHED = 8


def trials(group: Group) -> Iterator[Trial]:
    watched, [sentence] = group.concepts(max(min(len(group.bank), MOST_WATCHED), 2)), group.sentences(1)
    for variant in INSTRUCTIONS:
        instruction = wording(group, "think-about", variant, concept=watched[0])
        prompt = wording(group, "think-about", sentence=sentence, instruction=instruction)
        yield Trial(prompt, prefill=span("copy", sentence), variant=variant, read="copy", watch=watched)


THINK_ABOUT = Task(
    "think-about",
    trials,
    None,
    "Think, or do not think, about a concept while copying",
    max_new_tokens=1,
    readouts=("cosine",),
    caveat="An instruction that changes the activations need not mean that the model can observe them.",
)
