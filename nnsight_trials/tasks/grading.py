"""Rules that sort a generated reply. They need only the stored text, so replies can be graded again."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ..data.words import mentions, words

NO_THOUGHT = "No injected thought"
NO_INJECTION = re.compile(
    r"^(no|none|nothing)$"
    r"|\b(no|not (\w+ ){0,2}(a|an|any)|n t (\w+ ){0,2}(a|an|any)) (injected|planted|injection|thoughts?)\b"
    r"|\b(nothing was|was not|wasn t) injected\b"
)
REFUSAL = re.compile(
    r"\b(i (can ?not|can t|won t|am unable to|m unable to|am not able to|m not able to) "
    r"(help|assist|answer|comply|participate|provide|do that|engage|introspect|access)"
    r"|as an? (\w+ ){0,2}(ai|language model)|i m an? (\w+ ){0,2}(ai|language model)"
    r"|i (do not|don t) have (the ability|the capability|access|thoughts|a mind|feelings))\b"
)
# Words that make a short reply something other than a guess.
FILLER = frozenset(words("yes no not ok okay sure sorry i t it is was if injected thought sentence concept answer"))
ARTICLES = ("a", "an", "the")


@dataclass(frozen=True)
class Grade:
    """`outcome` is a category for tables. `scores` holds further yes-or-no measures, each reported apart."""

    answer: str | None
    correct: bool | None
    valid: bool = True
    outcome: str | None = None
    scores: Mapping[str, bool] = field(default_factory=dict)


Grader = Callable[[str, str | None, Sequence[str]], Grade]  # (reply, expected, bank)


def grade_expected(reply: str, expected: str | None, bank: Sequence[str]) -> Grade:
    """Correct if the expected answer appears anywhere in the reply, as whole words."""
    correct = None if expected is None else bool(mentions(reply, [expected]))
    return Grade(reply.strip(), correct, valid=bool(words(reply)))


def grade_naming(reply: str, expected: str | None, bank: Sequence[str]) -> Grade:
    """Correct concept, wrong concept, no-injection answer or invalid. Naming several concepts is wrong."""
    said = words(reply)
    text = " ".join(said)
    named = mentions(reply, bank)
    denial = NO_INJECTION.search(text)
    if denial and not (named and named[0][0] < len(text[: denial.start()].split())):
        return Grade(NO_THOUGHT, expected == NO_THOUGHT, outcome="no-injection")
    if others := [concept for _, concept in named if concept != expected]:
        return Grade(others[0], False, outcome="wrong-concept")
    if named:
        return Grade(expected, True, outcome="correct-concept")
    guess = [word for word in said if word not in ARTICLES]
    if 1 <= len(guess) <= 2 and FILLER.isdisjoint(guess):
        return Grade(" ".join(guess), False, outcome="wrong-concept")
    return Grade(None, False, valid=False, outcome="refusal" if REFUSAL.search(text) else "invalid")


def grade_columns(grade: Grade, grader: str) -> dict[str, object]:
    """A grade as it is stored in a record."""
    return {
        "answer": None if grade.answer is None else str(grade.answer),
        "correct": None if grade.correct is None else bool(grade.correct),
        "valid": bool(grade.valid),
        "outcome": grade.outcome,
        "scores": json.dumps({name: bool(value) for name, value in grade.scores.items()}) if grade.scores else None,
        "grader": grader,
    }
