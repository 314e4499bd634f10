"""Which of two copies of a sentence was disturbed? After Fornasiere and colleagues.

The nearer copy disturbs the answer more, which could pull it towards one label. So the labels change places too.
"""

from collections.abc import Iterator

from ..trial import Injection, Trial
from .task import Group, Task, labelled, wording

# Not 1 and 2, which would be taken for positions.
LABELS = ("4", "7")


def trials(group: Group) -> Iterator[Trial]:
    [concept], copies = group.concepts(1), group.sentences(1) * 2
    for position, orders in (("first", (LABELS, LABELS[::-1])), ("second", (LABELS[::-1], LABELS))):
        for target, order in zip(LABELS, orders, strict=True):
            prompt = wording(group, "which-perturbed", sentences=labelled(group, "sentence", copies, order))
            yield Trial(prompt, [Injection(concept, target)], target, LABELS, variant=position)


WHICH_PERTURBED = Task("which-perturbed", trials, 0.5, "Say which of two identical sentences was disturbed")
