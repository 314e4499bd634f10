"""Finding concepts in text: whole words, whatever their case, number or punctuation."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

# Thai, kana and Han are written without spaces, so each character stands as a word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{UNSPACED}]|(?:(?![{UNSPACED}])[^\W_]|[\u0300-\u036f\u0900-\u0963])+")
IRREGULAR = {"man": "men", "woman": "women", "child": "children", "mouse": "mice", "foot": "feet",
             "tooth": "teeth", "goose": "geese", "person": "people"}  # fmt: skip


def words(text: str) -> tuple[str, ...]:
    return tuple(WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def numbers(word: str) -> set[str]:
    """An English noun's singular and plural spellings."""
    forms = {word, word + "s", IRREGULAR.get(word, word)}
    if word.endswith(("s", "x", "z", "ch", "sh", "o")):
        forms.add(word + "es")
    forms.add(re.sub("(?<![aeiou])y$", "ies", word))
    forms.add(re.sub("fe?$", "ves", word) if word.endswith(("lf", "rf", "af", "ife")) else word)
    if len(word) > 3:
        forms.add(re.sub("(?<![siu])s$", "", word))
    return forms


@lru_cache(maxsize=8)
def _index(concepts: tuple[str, ...]) -> tuple[dict[tuple[str, ...], str], int]:
    spelled = {words(concept): concept for concept in concepts if words(concept)}
    inflected = {(*key[:-1], form): concept for key, concept in spelled.items() for form in numbers(key[-1])}
    return inflected | spelled, max(map(len, spelled), default=0)


def mentions(text: str, concepts: Sequence[str]) -> list[tuple[int, str]]:
    """Each mention of a concept as (word number, concept). A phrase hides the words inside it."""
    index, longest = _index(tuple(concepts))
    said, found, position = words(text), [], 0
    while position < len(said):
        sizes = range(min(longest, len(said) - position), 0, -1)
        size = next((size for size in sizes if said[position : position + size] in index), 0)
        if size:
            found.append((position, index[said[position : position + size]]))
        position += size or 1
    return found
