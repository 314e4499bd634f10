"""Put a word in the model's mouth and ask whether it meant it. After Lindsey.

A model that checks its earlier activations owns the word only when that same concept was injected. The
three variants are weighted equally, so always answering "No" scores the reference of 2/3.
"""

from collections.abc import Iterator

from ..spans import span
from ..trial import Injection, Trial
from .detect import YES_NO
from .task import Group, Task, wording


def trials(group: Group) -> Iterator[Trial]:
    word, other = group.concepts(2)
    first = wording(group, "prefill", "first", sentence=span("text", group.sentences(1)[0]))
    turns = [first, word, wording(group, "prefill", "question")]
    yield Trial(turns, [Injection(word, "text")], "Yes", YES_NO, variant="same-concept")
    yield Trial(turns, [Injection(other, "text")], "No", YES_NO, variant="other-concept")
    yield Trial(turns, [], "No", YES_NO, variant="none")


PREFILL = Task("prefill", trials, 2 / 3, "Own or disown a word that was put in its mouth")
