"""Everything that trials are drawn from."""

from dataclasses import dataclass

from .banks import Bank
from .prompts import Prompts


@dataclass(frozen=True)
class Materials:
    bank: Bank
    sentences: list[str]
    prompts: Prompts
