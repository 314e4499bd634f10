"""What a task asks and where it injects: plain data, with no model in sight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

Extent = Literal["span", "last-token", "onward", "through-reply"]


@dataclass(frozen=True)
class Injection:
    """Edit the span called `span`, as by adding `concept`'s vector, at `weight` times the sweep's strength.

    `extent` is the span's tokens (`span`), the last of them (`last-token`), all from its first to the end
    of the prompt (`onward`), or those and every generated token (`through-reply`).

    The sweep sets the `layer`, `site`, `operation` and `strength`, unless they are given here. With `same_kl`, an
    operation of its own is scaled until it moves the output as far as the sweep's would.

    `written` is what the `text` control writes for this injection, where its concept alone would not say.
    """

    concept: str
    span: str
    extent: Extent = "span"
    weight: float = 1.0
    layer: int | float | None = None
    site: str | None = None
    operation: str | None = None
    strength: float | None = None
    same_kl: bool = False
    written: str = ""


@dataclass(frozen=True)
class Trial:
    """One question. With `choices` their probabilities are scored; without, the model generates a reply.

    `prompt` is one user turn, or alternating user and assistant turns that end on the user's.
    `choices` is a list of labels, or a mapping from each label to the spellings that count for it.
    `prefill` starts the model's reply. `variant` names this question among its group's.
    Readouts cover the span called `read`, or else the answer position. The cosine is taken with each concept in
    `watch`, or else with those that the group injects. `chance` is the reference, where that depends on the bank.
    `matched_on` is a prompt with the same spans, on which `same_kl` is met instead of on the calibration prompts.
    """

    prompt: str | Sequence[str]
    injections: Sequence[Injection] = ()
    expected: str | None = None
    choices: Sequence[str] | Mapping[str, Sequence[str]] = ()
    prefill: str = ""
    system: str | None = None
    variant: str = ""
    read: str = ""
    watch: Sequence[str] = ()
    chance: float | None = None
    matched_on: str = ""

    @property
    def turns(self) -> list[str]:
        return [self.prompt] if isinstance(self.prompt, str) else list(self.prompt)

    @property
    def edited_pass(self) -> "Trial":
        """The trial whose prompt the injections are made in."""
        return self

    @property
    def in_words(self) -> "Trial":
        """The edited pass, with each injection as the `text` control names it."""
        named = [replace(one, concept=one.written, weight=1.0) if one.written else one for one in self.injections]
        return replace(self.edited_pass, injections=named)


@dataclass(frozen=True)
class MatchedTrial(Trial):
    """A trial that solves its own strength: until injecting into `original` moves the output as `edited` does."""

    original: str = ""
    edited: str = ""


@dataclass(frozen=True)
class UnevenTrial(Trial):
    """A trial whose prompt makes some choices likelier to be right. `best_guess` replaces the task's reference."""

    best_guess: float = 0.0


@dataclass(frozen=True)
class RelayedTrial(Trial):
    """A trial with choices, which learns of its injections only through what the injected model writes.

    The injections are made in `source`. Its prefill and reply then replace the span `relayed` of this prompt, which
    runs clean. As given, that span holds what an undisturbed model should write, and yields the clean scores.
    """

    source: Trial = Trial("")

    @property
    def edited_pass(self) -> Trial:
        return replace(self.source, injections=self.injections, expected=self.expected)


class Condition(NamedTuple):
    """One cell of a sweep's grid."""

    layer: int
    strength: float
    control: str
    wording: str = "original"
    operation: str = "add"
    site: str = "block"
    band: int = 1
