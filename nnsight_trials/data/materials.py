"""Everything that trials are drawn from."""

from dataclasses import dataclass

from .banks import Bank
from .prompts import Prompts


@dataclass(frozen=True)
class Materials:
    bank: Bank
    sentences: list[str]
    prompts: Prompts
    # Format 1 began every call to `Group.concepts` with the same concept, and its folders go on as they began.
    repeats_first_concept: bool = False
