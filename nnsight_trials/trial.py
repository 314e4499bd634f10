"""What a task asks and where it injects: plain data, with no model in sight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Extent = Literal["span", "last-token", "onward", "through-reply"]


@dataclass(frozen=True)
class Injection:
    """Add `concept`'s vector to the span called `span`, at `weight` times the sweep's strength.

    `extent` is the span's tokens (`span`), the last of them (`last-token`), all from its first to the end
    of the prompt (`onward`), or those and every generated token (`through-reply`).
    """

    concept: str
    span: str
    extent: Extent = "span"
    weight: float = 1.0


@dataclass(frozen=True)
class Trial:
    """One question. With `choices` their probabilities are scored; without, the model generates a reply.

    `prompt` is one user turn, or alternating user and assistant turns that end on the user's.
    `choices` is a list of labels, or a mapping from each label to the spellings that count for it.
    `prefill` starts the model's reply. `variant` names this question among its group's.
    """

    prompt: str | Sequence[str]
    injections: Sequence[Injection] = ()
    expected: str | None = None
    choices: Sequence[str] | Mapping[str, Sequence[str]] = ()
    prefill: str = ""
    system: str | None = None
    variant: str = ""

    @property
    def turns(self) -> list[str]:
        return [self.prompt] if isinstance(self.prompt, str) else list(self.prompt)


@dataclass(frozen=True)
class MatchedTrial(Trial):
    """A trial that solves its own strength: until injecting into `original` moves the output as `edited` does."""

    original: str = ""
    edited: str = ""


class Condition(NamedTuple):
    """One cell of a sweep's grid."""

    layer: int
    strength: float
    control: str
