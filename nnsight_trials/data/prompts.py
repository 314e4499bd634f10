"""The built-in prompts, with a researcher's overrides."""

from collections.abc import Mapping
from pathlib import Path
from string import Formatter
from typing import Any

from ..errors import TrialsError, unknown
from .banks import FILES
from .text import read_toml

Prompts = dict[str, dict[str, Any]]
OPTIONAL_FIELDS = {"told", "none"}


def read_prompts(source: Any = None) -> Prompts:
    """`source` is a TOML file of overrides, or the same as a dict."""
    files = [FILES / "prompts.toml", *sorted((FILES / "prompts").glob("*.toml"))]
    built_in = {section: entries for file in files for section, entries in read_toml(file).items()}
    return overridden(built_in, overrides_of(source), "the prompts" if isinstance(source, Mapping) else str(source))


def overrides_of(source: Any) -> dict[str, Any]:
    if source is None or isinstance(source, Mapping):
        return dict(source or {})
    if not isinstance(source, str | Path):
        raise TrialsError(f"The prompts must be a TOML file or a dict of sections, not {type(source).__name__}.")
    return read_toml(Path(source).expanduser())


def overridden(prompts: Prompts, overrides: dict[str, Any], where: str) -> Prompts:
    for section, entries in overrides.items():
        if section not in prompts or not isinstance(entries, dict):
            raise unknown(f"section in {where}:", section, prompts)
        for key, value in entries.items():
            if key not in prompts[section]:
                raise unknown(f"prompt in {where} [{section}]:", key, prompts[section])
            _check_override(f"{where}: {section}.{key}", value, prompts[section][key])
    return {section: entries | overrides.get(section, {}) for section, entries in prompts.items()}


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
