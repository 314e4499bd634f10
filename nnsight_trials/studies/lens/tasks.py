"""A question about the injection, beside questions that have nothing to do with it."""

from collections.abc import Iterator

from ...spans import span
from ...tasks.detect import YES_NO
from ...tasks.task import Group, Task, wording
from ...trial import Injection, Trial

ASKED = "told"


def trials(group: Group) -> Iterator[Trial]:
    """Every question follows the same injected sentence, so each gets the same dose."""
    [concept], [sentence] = group.concepts(1), group.sentences(1)
    kinds = [("yes-no", ASKED), *(("yes-no-controls", kind) for kind in ("true", "false", "undecidable"))]
    for section, kind in kinds:
        for number, question in enumerate(wording(group, section, kind)):
            prompt = wording(group, "lens", sentence=span("text", sentence), question=question)
            yield Trial(prompt, [Injection(concept, "text")], choices=YES_NO, variant=f"{kind}/{number}")


QUESTIONS = Task("yes-no", trials, None, "Say whether a thought was injected, beside control questions")
NAME = f"{QUESTIONS.name}-lens"  # in records
