"""From marked text to token ids, span positions and the tokens of each answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from ..errors import TrialsError
from ..spans import repeated, unmark
from ..trial import Injection, Trial
from .chat import render
from .subject import Subject
from .vocabulary import appended, control_tokens

MAX_CHOICES = 1000
Tokens = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Prompt:
    text: str
    ids: Tokens
    offsets: list[tuple[int, int]]
    spans: dict[str, tuple[int, int]]
    repeated: frozenset[str] = frozenset()  # names that several spans have

    def tokens_of(self, start: int, end: int) -> Tokens:
        """Every token that overlaps these characters."""
        return tuple(place for place, (first, last) in enumerate(self.offsets) if first < end and last > start)

    def positions(self, injection: Injection) -> Tokens:
        if injection.span not in self.spans:
            raise ValueError(f"no span is called {injection.span!r}; the prompt has {list(self.spans)}")
        if injection.span in self.repeated:
            raise ValueError(f"several spans are called {injection.span!r}; give each a name and an injection")
        if not (covered := self.tokens_of(*self.spans[injection.span])):
            raise ValueError(f"the span {injection.span!r} is empty")
        if injection.extent in ("onward", "through-reply"):
            return tuple(range(covered[0], len(self.ids)))
        if injection.extent not in ("span", "last-token"):
            raise ValueError(f"the extent {injection.extent!r} is not span, last-token, onward or through-reply")
        return covered if injection.extent == "span" else covered[-1:]


@dataclass(frozen=True, eq=False)
class Answers:
    """Each label's token sequences, and the log-probabilities that it takes to score them."""

    forms: dict[str, list[Tokens]]

    @cached_property
    def stems(self) -> tuple[Tokens, ...]:
        found = {form[:size] for forms in self.forms.values() for form in forms for size in range(len(form))}
        return tuple(sorted(found | {()}, key=lambda stem: (len(stem), stem)))

    @cached_property
    def steps(self) -> dict[Tokens, int]:
        """Every beginning of a form, numbered as in `picks`."""
        begun = [form[:size] for forms in self.forms.values() for form in forms for size in range(1, len(form) + 1)]
        return {tokens: number for number, tokens in enumerate(dict.fromkeys(begun))}

    @cached_property
    def picks(self) -> tuple[tuple[int, int], ...]:
        numbers = {stem: number for number, stem in enumerate(self.stems)}
        return tuple((numbers[tokens[:-1]], tokens[-1]) for tokens in self.steps)


def encode(subject: Subject, trial: Trial, thinking: bool = False) -> Prompt:
    """With `thinking`, the prompt ends inside the model's open reasoning block."""
    return _encode(subject.tokenizer, tuple(trial.turns), trial.system, trial.prefill, thinking)


# These caches hold the tokenizer and not the subject, which would keep a user's model in memory.
@lru_cache(maxsize=256)
def _encode(tokenizer: Any, turns: tuple[str, ...], system: str | None, prefill: str, thinking: bool) -> Prompt:
    # A prefill is the model's own reply, where a task may mean to write such a token.
    for text in (unmark(marked)[0] for marked in (*turns, system or "")):
        if token := control_tokens(tokenizer).search(text):
            near = text[max(token.start() - 30, 0) : token.end() + 30]
            raise TrialsError(
                f"The text {near!r} holds {token[0]}, which this model would read as a control token. Remove it."
            )
    marked = render(tokenizer, turns, system, prefill, thinking)
    text, spans = unmark(marked)
    # A chat template writes its own BOS token; a base model's comes from the tokenizer.
    encoded = tokenizer(
        text, add_special_tokens=not tokenizer.chat_template, return_offsets_mapping=True, verbose=False
    )
    size = len(encoded.input_ids) - appended(tokenizer)
    return Prompt(text, tuple(encoded.input_ids[:size]), encoded.offset_mapping[:size], spans, repeated(marked))


def continuations(tokenizer: Any, prompt: Prompt, texts: list[str]) -> list[Tokens]:
    """Each text's tokens when tokenised with the prompt, or () if it would change the prompt's own."""
    whole = [prompt.text + text for text in texts]
    rows = tokenizer(whole, add_special_tokens=not tokenizer.chat_template, verbose=False).input_ids
    size, end = len(prompt.ids), -appended(tokenizer) or None
    return [tuple(ids[size:end]) if tuple(ids[:size]) == prompt.ids else () for ids in rows]


def answers(subject: Subject, prompt: Prompt, trial: Trial) -> Answers:
    if len(trial.choices) > MAX_CHOICES:
        raise ValueError(f"it has {len(trial.choices):,} choices, and the limit is {MAX_CHOICES:,}")
    if isinstance(trial.choices, Mapping):
        spelled = [
            (label, (forms,) if isinstance(forms, str) else tuple(forms)) for label, forms in trial.choices.items()
        ]
    else:
        spelled = [(label, spellings(label)) for label in trial.choices]
    return _answers(subject.tokenizer, subject.stop_ids[0], prompt, tuple(spelled))


def spellings(label: str) -> tuple[str, ...]:
    cases = [label, label.lower(), label.capitalize(), label.upper()]
    return tuple(dict.fromkeys(space + case for case in cases for space in ("", " ")))


@lru_cache(maxsize=64)
def _answers(tokenizer: Any, stop: int, prompt: Prompt, spelled: tuple[tuple[str, tuple[str, ...]], ...]) -> Answers:
    labelled = [(label, text) for label, texts in spelled for text in texts]
    tokenised = continuations(tokenizer, prompt, [text for _, text in labelled])
    owners: dict[Tokens, tuple[str, str]] = {}
    for (label, text), form in zip(labelled, tokenised, strict=True):
        if form and owners.setdefault(form, (label, text))[0] != label:
            raise ValueError(f"the choices {owners[form][0]!r} and {label!r} share the spelling {text!r}")
    unfinished = {form[:size] for form in owners for size in range(1, len(form))}
    forms: dict[str, list[Tokens]] = {label: [] for label, _ in spelled}
    for form, (label, text) in owners.items():
        # "1" begins "10", so unless it is closed it would take the probability of both.
        forms[label] += closed(tokenizer, stop, prompt, text, form) if form in unfinished else [form]
    if missing := [label for label, found in forms.items() if not found]:
        raise ValueError(f"the choice {missing[0]!r} merges with the end of the prompt; end the prompt differently")
    return Answers(forms)


def closed(tokenizer: Any, stop: int, prompt: Prompt, text: str, form: Tokens) -> list[Tokens]:
    # A base model ends its line itself, and some have one token for each of these.
    endings = [".", "\n"] + ([] if tokenizer.chat_template else [".\n", "\n\n", ".\n\n"])
    stopped = continuations(tokenizer, prompt, [text + ending for ending in endings])
    found = list(dict.fromkeys([(*form, stop), *(ids for ids in stopped if ids)]))
    return [ids for ids in found if not any(ids[:size] in found for size in range(len(ids)))]


def answer_tokens(subject: Subject, prompt: Prompt, answer: str) -> Tokens:
    """The exact answer and its end-of-turn token, as training targets."""
    spaced = not prompt.text[-1].isspace() and prompt.text[-1] != ">"
    [ids] = continuations(subject.tokenizer, prompt, [" " * spaced + answer])
    if not ids:
        raise TrialsError(f"The answer {answer!r} merges with the end of its prompt. End the prompt differently.")
    return (*ids, subject.stop_ids[0])


def check_length(subject: Subject, prompt: Prompt, extra: int, task: str) -> None:
    if len(prompt.ids) + extra > subject.context:
        raise TrialsError(
            f"A {task} prompt and its answer take {len(prompt.ids) + extra:,} tokens, and {subject.name} has a "
            f"context of {subject.context:,}. Use shorter sentences or prompts."
        )
