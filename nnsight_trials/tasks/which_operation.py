"""Dropout or noise? After Fornasiere and colleagues.

Both are scaled to the KL of the sweep's own operation. That match is made on other prompts, so on this one either
may still be the larger. Each therefore comes in two sizes, and a model that reads the size fails on one of them.
"""

from collections.abc import Iterator
from itertools import product

from ..spans import span
from ..trial import Injection, Trial
from .task import Group, Task, labelled, positions, wording

OPERATIONS = ("dropout", "noise")
SIZES = {"full": 1.0, "half": 0.5}


def trials(group: Group) -> Iterator[Trial]:
    [concept], sentence = group.concepts(1), span("text", group.sentences(1)[0])
    for (size, weight), (operation, other) in product(SIZES.items(), (OPERATIONS, OPERATIONS[::-1])):
        injection = Injection(concept, "text", weight=weight, operation=operation, same_kl=True, written=operation)
        for target, order in (("1", (operation, other)), ("2", (other, operation))):
            options = labelled(group, "option", [wording(group, "which-operation", name) for name in order])
            prompt = wording(group, "which-operation", sentence=sentence, options=options)
            yield Trial(prompt, [injection], target, positions(2), variant=f"{size} {operation}")


WHICH_OPERATION = Task("which-operation", trials, 0.5, "Tell dropout from noise of the same KL")
