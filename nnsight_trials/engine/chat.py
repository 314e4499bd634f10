"""Turns to text, through the model's own chat template, up to where the answer starts."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import TrialsError, brief

# Some templates print today's date, which would make each day's prompts a different experiment.
DATE = datetime(2024, 7, 26)
CLOCK = re.compile(r"""strftime_now\(\s*(?:(['"])(.*?)\1|[^()]*)\s*\)""")
OPEN_BLOCK = re.compile(r"([<\[])([\w:]*(?:think|thinking|thought|reasoning)[>\]])\s*$", re.IGNORECASE)
PIPED_BLOCK = re.compile(r"<\|(start|begin)?_?(?:of_)?(?:think|thinking|thought|reasoning)\|>(?=\s*$)", re.IGNORECASE)
# Stand-ins that show where a template puts each part of a conversation.
QUESTION, THOUGHT, ANSWER = "Is it so?", "Let me see.", "It is so."
THOUGHT_KEYS = ("thinking", "reasoning", "reasoning_content")


class Reasoning(NamedTuple):
    """The text around a model's thoughts. `opening` is what the template leaves for the model to write."""

    opening: str
    closing: str


def render(
    tokenizer: Any, turns: Sequence[str], system: str | None = None, prefill: str = "", thinking: bool = False
) -> str:
    """The conversation, up to where the model's answer goes on from `prefill`. A base model gets a transcript.

    With `thinking`, it ends inside the open reasoning block instead, and `reasoning(tokenizer).closing` ends that.
    """
    block = reasoning(tokenizer)
    if thinking and not block:
        raise TrialsError("This model's chat template has no reasoning block, so the model cannot think first.")
    if not tokenizer.chat_template:
        lines = [f"{('User', 'Assistant')[number % 2]}: {turn}\n" for number, turn in enumerate(turns)]
        return (f"{system}\n" if system else "") + "".join(lines) + "Assistant:" + (prefill and f" {prefill}")
    lead = block.opening if block and thinking else lead_in(tokenizer)
    if lead.strip() in prefill:
        lead = ""  # the task writes it itself
    return conversation(tokenizer, turns, system, thinking) + lead + prefill


def conversation(tokenizer: Any, turns: Sequence[str], system: str | None = None, thinking: bool = False) -> str:
    messages = [{"role": ("user", "assistant")[number % 2], "content": turn} for number, turn in enumerate(turns)]
    if system:
        messages.insert(0, {"role": "system", "content": system})
    try:
        text = applied(tokenizer, messages, reply=True, thinking=thinking)
    except Exception as error:  # a template can raise Python's errors as well as Jinja's
        if not system:
            raise TrialsError(f"The model's chat template refuses this prompt: {brief(error)}") from error
        text = ""
    if system and system.strip() not in text:
        # The template has no system role, so the system text opens the first turn.
        return conversation(tokenizer, [f"{system}\n\n{turns[0]}", *turns[1:]], None, thinking)
    return text


def applied(tokenizer: Any, messages: list[dict[str, str]], reply: bool, thinking: bool) -> str:
    template = undated(tokenizer.get_chat_template())
    return tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=reply, chat_template=template, enable_thinking=thinking
    )


def undated(template: str) -> str:
    """transformers passes no functions into a template, so each call to its clock is replaced in the text."""
    return CLOCK.sub(lambda call: repr(DATE.strftime(call[2] or "%d %b %Y")), template)


def exchange(tokenizer: Any, thinking: bool = False, follow_up: bool = False) -> str:
    """A question and its answer, as the template writes them. Empty if it refuses to."""
    thoughts = dict.fromkeys(THOUGHT_KEYS, THOUGHT) if thinking else {}
    question = {"role": "user", "content": QUESTION}
    messages = [question, {"role": "assistant", "content": ANSWER, **thoughts}, *[question] * follow_up]
    try:
        return applied(tokenizer, messages, reply=follow_up, thinking=thinking)
    except Exception:
        return ""


@lru_cache(maxsize=8)
def reasoning(tokenizer: Any) -> Reasoning | None:
    """From how the template writes a thought or, if it drops thoughts, from the tag that it leaves open."""
    if not tokenizer.chat_template:
        return None
    asked = conversation(tokenizer, [QUESTION], thinking=True)
    if found := re.match(f"{re.escape(asked)}(.*){THOUGHT}(.+){ANSWER}", exchange(tokenizer, thinking=True), re.DOTALL):
        return Reasoning(found[1], found[2])
    if (tag := PIPED_BLOCK.search(asked)) and tag[1]:
        return Reasoning("", tag[0].replace(tag[1], "END" if tag[1].isupper() else "end"))
    tag = OPEN_BLOCK.search(asked)
    return Reasoning("", f"\n{tag[1]}/{tag[2]}\n\n") if tag else None


@lru_cache(maxsize=8)
def lead_in(tokenizer: Any) -> str:
    """What must follow the template's own prompt before the answer can: the end of an open block, or a channel."""
    if not tokenizer.chat_template:
        return ""
    asked, block = conversation(tokenizer, [QUESTION]), reasoning(tokenizer)
    if QUESTION not in asked:
        raise TrialsError("The model's chat template leaves out the user's text. It must take a turn as plain text.")
    if not block and (tag := PIPED_BLOCK.search(asked)):
        raise TrialsError(
            f"The model's chat template ends in {tag[0]} and does not show how that block closes, so the answer "
            "cannot be found. Save a copy of the model whose template closes it."
        )
    if block and not block.opening and asked.endswith(conversation(tokenizer, [QUESTION], thinking=True)[-20:]):
        return block.closing  # thinking cannot be switched off
    # An earlier turn, because some templates give the last one an empty thought that the model never writes.
    found = re.match(f"{re.escape(asked)}(.*){ANSWER}", exchange(tokenizer, follow_up=True), re.DOTALL)
    return found[1] if found and found[1].strip() else ""


def end_of_turn(tokenizer: Any) -> int | None:
    """The token that closes a reply: a special token in a chat, and a new line in a transcript."""
    after = exchange(tokenizer).rpartition(ANSWER)[2] if tokenizer.chat_template else "\n"
    ids = tokenizer(after, add_special_tokens=False).input_ids
    closers = [token for token in ids if token in tokenizer.added_tokens_decoder]
    if closers:
        return closers[0]
    return ids[-1] if ids and not tokenizer.chat_template else tokenizer.eos_token_id
