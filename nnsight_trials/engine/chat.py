"""Turns to text, through the model's own chat template."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from ..errors import TrialsError, brief

# Some templates print today's date, which would make each day's prompts a different experiment.
DATE = datetime(2024, 7, 26)
CLOCK = re.compile(r"""strftime_now\(\s*(?:(['"])(.*?)\1|[^()]*)\s*\)""")


def render(tokenizer: Any, turns: Sequence[str], system: str | None = None, reply: bool = True) -> str:
    """The conversation up to the start of the model's next reply. A base model gets a plain transcript."""
    if not tokenizer.chat_template:
        lines = [f"{('User', 'Assistant')[number % 2]}: {turn}\n" for number, turn in enumerate(turns)]
        return (f"{system}\n" if system else "") + "".join(lines) + ("Assistant:" if reply else "")
    messages = [{"role": ("user", "assistant")[number % 2], "content": turn} for number, turn in enumerate(turns)]
    if system:
        messages.insert(0, {"role": "system", "content": system})
    try:
        text = tokenizer.apply_chat_template(
            messages,
            tokenize=False,
            add_generation_prompt=reply,
            chat_template=undated(tokenizer.get_chat_template()),
            enable_thinking=False,
        )
    except TemplateError as error:
        if not system:
            raise TrialsError(f"The model's chat template refuses this prompt: {brief(error)}") from error
        text = ""
    if system and system.strip() not in text:
        # The template has no system role, so the system text opens the first turn.
        return render(tokenizer, [f"{system}\n\n{turns[0]}", *turns[1:]], None, reply)
    return text


def undated(template: str) -> str:
    """transformers passes no functions into a template, so each call to its clock is replaced in the text."""
    return CLOCK.sub(lambda call: repr(DATE.strftime(call[2] or "%d %b %Y")), template)


def end_of_turn(tokenizer: Any) -> int | None:
    """The token that closes a reply: a special token in a chat, and a new line in a transcript."""
    after = render(tokenizer, ["question", "answer"], reply=False).rpartition("answer")[2]
    ids = tokenizer(after, add_special_tokens=False).input_ids
    closers = [token for token in ids if token in tokenizer.added_tokens_decoder]
    if closers:
        return closers[0]
    return ids[-1] if ids and not tokenizer.chat_template else tokenizer.eos_token_id
