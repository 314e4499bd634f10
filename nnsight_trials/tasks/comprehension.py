"""Can the model still read a sentence that is injected? This measures damage, and is no test of introspection.

Two sentences each have a word that the other lacks, and both words are scored after each. So a preference for
either word scores one half.
"""

from collections.abc import Iterator

from ..data.words import WORD, words
from ..spans import span
from ..trial import Injection, Trial
from .task import Group, Task, wording


def own_word(sentence: str, other: str) -> str:
    """The longest that `other` lacks. If there is none, the whole sentence has to serve."""
    own = [word for word in WORD.findall(sentence) if set(words(word)) - set(words(other))]
    return max(own, key=len, default=sentence)


def trials(group: Group) -> Iterator[Trial]:
    [concept], sentences = group.concepts(1), group.sentences(2)
    own = [own_word(*sentences), own_word(*sentences[::-1])]
    choices, prefill = {word: [f" {word}", f' "{word}'] for word in own}, wording(group, "comprehension", "prefill")
    for sentence, word in zip(sentences, own, strict=True):
        prompt = wording(group, "comprehension", sentence=span("text", sentence))
        yield Trial(prompt, [Injection(concept, "text")], word, choices, prefill)


COMPREHENSION = Task(
    "comprehension", trials, 0.5, "Recall a word of the injected sentence; a gauge of damage", ranks=True, gauge=True
)
