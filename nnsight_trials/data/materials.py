"""Everything that trials are drawn from."""

from dataclasses import dataclass

from .banks import Bank
from .prompts import Prompts


@dataclass(frozen=True)
class Materials:
    bank: Bank
    sentences: list[str]
    prompts: Prompts
    # In format 1, a group could draw a concept or a sentence again, and its folders go on as they began.
    repeats_draws: bool = False
