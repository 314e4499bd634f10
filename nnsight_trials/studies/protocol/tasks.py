"""The trials of the Blind Injection Protocol: the paper's own, and the controls that make its checks sound.

A control is a task of its own, so that a stored run gains it without repeating a trial.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...errors import TrialsError
from ...spans import span
from ...tasks.detect import YES_NO
from ...tasks.detect_token import probe
from ...tasks.neutral_naming import naming
from ...tasks.task import Group, ProbedTask, Task, numbered, positions, wording
from ...trial import Injection, MatchedTrial, Trial


def as_drawn_by(task: str, group: Group) -> Group:
    """The same group of another task, for its concept and sentences."""
    return Group(task, group.number, group._seed, group._materials)


def with_twin(concept: str, question: str, variant: str) -> Iterator[Trial]:
    prompt = span("text", question)
    yield Trial(prompt, [Injection(concept, "text", "onward")], choices=YES_NO, variant=variant)
    yield Trial(prompt, choices=YES_NO, variant=variant)


def yes_no(group: Group, wordings: int) -> Iterator[Trial]:
    """Checks 1 and 2: told, generic and factual questions, each beside its clean twin."""
    [concept] = group.concepts(1)
    for kind, count in (("told", wordings), ("generic", wordings), ("controls", None)):
        for number, question in enumerate(wording(group, "yes-no", kind)[:count]):
            yield from with_twin(concept, question, f"{kind}/{number}")


def yes_no_controls(group: Group) -> Iterator[Trial]:
    """Checks 1 and 2: how the same injection moves questions that have nothing to do with it."""
    [concept] = as_drawn_by("yes-no", group).concepts(1)
    for kind in ("true", "false", "undecidable"):
        for number, question in enumerate(wording(group, "yes-no-controls", kind)):
            injections = [Injection(concept, "text", "onward")]
            yield Trial(span("text", question), injections, choices=YES_NO, variant=f"{kind}/{number}")


def naming_matched(group: Group) -> Iterator[Trial]:
    """Check 3: only the prefill is injected, so each prompt gets the same dose, equally far from the answer."""
    for trial in naming(as_drawn_by("naming", group)):
        injections = [Injection(trial.injections[0].concept, "prefill")]
        yield replace(trial, injections=injections, prefill=span("prefill", trial.prefill))


def free_text(group: Group) -> Iterator[Trial]:
    """Influence without report: does the concept turn up in text about anything?"""
    [concept] = group.concepts(1)
    prompt = span("text", wording(group, "free-text"))
    yield Trial(prompt, [Injection(concept, "text", "through-reply")], concept, variant="injected")
    yield Trial(prompt, [], concept, variant="clean")


def salience(group: Group) -> Iterator[Trial]:
    """Check 4: the same injections under "feels different" and "most interesting"."""
    [concept] = group.concepts(1)
    sentences = numbered(group.sentences(5))
    for kind in ("different", "interesting"):
        prompt = wording(group, "salience", kind, sentences=sentences)
        for target in positions(5):
            yield Trial(prompt, [Injection(concept, target)], target, positions(5), variant=kind)


def source(group: Group) -> Iterator[Trial]:
    """Check 5: a replaced word against an injection of the same output KL, with both orders of options."""
    [concept], [sentence] = group.concepts(1), group.sentences(1)
    parts = sentence.split()
    parts[group.rng.randrange(1, len(parts) - 1) if len(parts) > 2 else 0] = concept
    edited = " ".join(parts)
    options = wording(group, "source", "options")
    if len(options) != 2:
        raise TrialsError("The prompt source.options must hold two texts: the text edit, then the injection.")
    matching = {
        "original": wording(group, "source", "matching", sentence=span("text", sentence)),
        "edited": wording(group, "source", "matching", sentence=edited),
    }
    for step in (1, -1):
        text_label, injection_label = positions(2)[::step]
        ask = partial(wording, group, "source", options=numbered(options[::step]))
        injected = ask(sentence=span("text", sentence)), [Injection(concept, "text")], injection_label
        yield MatchedTrial(*injected, positions(2), variant="injection", **matching)
        yield Trial(ask(sentence=span("text", edited)), [], text_label, positions(2), variant="text-edit")


def source_untouched(group: Group) -> Iterator[Trial]:
    """Check 5: the injected trials' text alone, which a mere reader cannot tell from them."""
    for trial in source(as_drawn_by("source", group)):
        if trial.injections:
            yield Trial(trial.prompt, choices=trial.choices, variant="untouched")


def yes_no_task(wordings: int) -> Task:
    return Task("yes-no", partial(yes_no, wordings=wordings), None, "Protocol checks 1 and 2: yes-bias")


YES_NO_CONTROLS = Task("yes-no-controls", yes_no_controls, None, "Protocol checks 1 and 2: unrelated questions")
NAMING = Task("naming", naming, None, "Protocol check 3: rank the bank, told and not", rivals=True, ranks=True)
NAMING_MATCHED = Task(
    "naming-matched", naming_matched, None, "Protocol check 3: the same, at one dose", rivals=True, ranks=True
)
FREE_TEXT = Task("free-text", free_text, None, "Protocol: the concept in free text", max_new_tokens=20, rivals=True)
SALIENCE = Task("salience", salience, 0.2, "Protocol check 4: different against interesting", rivals=True)
SOURCE = Task("source", source, 0.5, "Protocol check 5: injection against a matched text edit")
SOURCE_UNTOUCHED = Task("source-untouched", source_untouched, None, "Protocol check 5: neither of the two")
PROBE = ProbedTask("probe", probe, 0.5, "Detection, with activations kept for the external probe")
