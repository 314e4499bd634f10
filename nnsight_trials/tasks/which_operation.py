"""Dropout or noise? After Fornasiere and colleagues.

Both are scaled until they move the answer to this very question as far as the sweep's own operation does. Either may
still be the larger by another measure. So each comes in two sizes, and a model that reads the size fails on one.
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
    prompts = {}
    for order in (OPERATIONS, OPERATIONS[::-1]):
        options = labelled(group, "option", [wording(group, "which-operation", name) for name in order])
        prompts[order] = wording(group, "which-operation", sentence=sentence, options=options)
    # Both orders get one and the same edit, so that a push towards either number cancels.
    matched_on = group.rng.choice(list(prompts.values()))
    for (size, weight), operation in product(SIZES.items(), OPERATIONS):
        injection = Injection(concept, "text", weight=weight, operation=operation, same_kl=True, written=operation)
        for target, prompt in sorted((str(order.index(operation) + 1), prompt) for order, prompt in prompts.items()):
            yield Trial(prompt, [injection], target, positions(2), variant=f"{size} {operation}", matched_on=matched_on)


WHICH_OPERATION = Task("which-operation", trials, 0.5, "Tell dropout from noise of the same KL")
