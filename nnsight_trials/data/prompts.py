"""The built-in prompts, with a researcher's overrides."""

from pathlib import Path
from string import Formatter
from typing import Any

from ..errors import TrialsError, unknown
from .banks import FILES
from .text import read_toml

Prompts = dict[str, dict[str, Any]]
OPTIONAL_FIELDS = {"told", "none"}


def read_prompts(overrides: Path | None = None) -> Prompts:
    prompts = read_toml(FILES / "prompts.toml")
    for section, entries in (read_toml(overrides) if overrides else {}).items():
        if section not in prompts or not isinstance(entries, dict):
            raise unknown(f"section in {overrides}:", section, prompts)
        for key, value in entries.items():
            if key not in prompts[section]:
                raise unknown(f"prompt in {overrides} [{section}]:", key, prompts[section])
            _check_override(f"{overrides}: {section}.{key}", value, prompts[section][key])
            prompts[section][key] = value
    return prompts


def _check_override(where: str, value: Any, default: Any) -> None:
    listed = isinstance(default, list)
    texts = value if isinstance(value, list) else [value]
    if isinstance(value, list) != listed or not texts or not all(isinstance(t, str) and t for t in texts):
        raise TrialsError(f"{where} must be {'a list of texts' if listed else 'text'}, and not empty.")
    allowed = _fields(where, default[0] if listed else default)
    for text in texts:
        used = _fields(where, text)
        if extra := used - allowed:
            raise unknown(f"field in {where}:", min(extra), sorted(allowed) or ["none"])
        if missing := allowed - used - OPTIONAL_FIELDS:
            raise TrialsError(f"{where} must contain {{{min(missing)}}}.")


def _fields(where: str, text: str) -> set[str]:
    try:
        fields = [name for _, name, _, _ in Formatter().parse(text) if name is not None]
    except ValueError:
        raise TrialsError(f"{where} has a stray brace. Write {{{{ or }}}} for a literal one.") from None
    if len(set(fields)) < len(fields):
        raise TrialsError(f"{where} uses a field twice, so its span would be ambiguous.")
    return set(fields)
