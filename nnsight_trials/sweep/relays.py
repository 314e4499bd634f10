"""What the injected model wrote becomes part of a clean prompt."""

from dataclasses import replace
from typing import Any

from ..engine.vocabulary import control_tokens
from ..spans import MARK, SPAN
from ..trial import RelayedTrial, Trial


def quoting(trial: RelayedTrial, reply: list[int], tokenizer: Any) -> Trial:
    """The trial as the clean model reads it. The reply stays text: it can neither mark a span nor end a turn."""
    written = trial.source.prefill + tokenizer.decode(reply, skip_special_tokens=True)
    text = control_tokens(tokenizer).sub(" ", MARK.sub(" ", SPAN.sub(r"\2", written))).strip()
    turns = [SPAN.sub(lambda found: text if found[1] == "relayed" else found[0], turn) for turn in trial.turns]
    return replace(trial, prompt=turns, injections=())
