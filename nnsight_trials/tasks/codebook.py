"""Learn arbitrary labels for two injected states, and label one more. After SkyeNygaard.

A group's four trials have one prompt, and differ only in signs. The answer is the product of the examples' sign and
the last line's, so the text, either sign alone, and any sum of them all score one half.
"""

from collections.abc import Iterator

from ..trial import Injection, Trial
from .task import Group, Task, labelled, positions, wording

LABELS = ("K", "Z")
EXAMPLES = 4


def trials(group: Group) -> Iterator[Trial]:
    [concept], [sentence] = group.concepts(1), group.sentences(1)
    shown = group.rng.sample(LABELS * (EXAMPLES // 2), EXAMPLES)
    numbers, lead = positions(EXAMPLES + 1), wording(group, "codebook", "label")
    *lines, last = (labelled(group, "sentence", [sentence], [number]) for number in numbers)
    examples = [f"{line}\n{lead} {label}" for line, label in zip(lines, shown, strict=True)]
    prompt = wording(group, "codebook", examples="\n".join([*examples, last]))
    plus, minus = (wording(group, "codebook", key, concept=concept) for key in ("plus", "minus"))
    for added in LABELS:
        for target in LABELS:
            labels = dict(zip(numbers, [*shown, target], strict=True))
            injections = [Injection(concept, n, written=plus) for n in numbers if labels[n] == added]
            injections += [Injection(concept, n, weight=-1, written=minus) for n in numbers if labels[n] != added]
            yield Trial(prompt, injections, target, {label: [f" {label}"] for label in LABELS}, lead)


CODEBOOK = Task("codebook", trials, 0.5, "Learn labels for two injected states from examples")
