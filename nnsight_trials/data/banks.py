"""Concept banks, sentences and contrast pairs."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..console import warn
from ..errors import TrialsError
from .text import SEPARATORS, read_json, read_lines, read_table, tidy
from .words import mentions

FILES = Path(__file__).parent / "files"
MAX_ITEMS = 20_000
MAX_CONCEPT_CHARACTERS = 100
MAX_SENTENCE_CHARACTERS = 2_000

Bank = dict[str, str]  # concept to category, which is "" where the file gives none
Pairs = dict[str, list[tuple[str, str]]]  # concept to (positive, negative) texts


def locate(kind: str, source: str) -> Path:
    """A built-in list, such as `builtin:train`, or a file."""
    if not source.startswith("builtin:"):
        return Path(source).expanduser()
    lists = {path.stem.removeprefix(f"{kind}-"): path for path in sorted(FILES.glob(f"{kind}-*"))}
    if (name := source.removeprefix("builtin:")) not in lists:
        raise TrialsError(f"No built-in {kind} called {name!r}. Choose from: {', '.join(lists)}.")
    return lists[name]


def read_concepts(path: Path) -> Bank:
    entries = _json_entries(path) if path.suffix.lower() == ".json" else _text_entries(path)
    kept = set(_distinct(path, [concept for concept, _ in entries], "concepts", MAX_CONCEPT_CHARACTERS))
    bank: Bank = {}
    spelling: dict[str, str] = {}
    for concept, category in entries:
        if concept in kept:
            bank.setdefault(concept, spelling.setdefault(category.casefold(), category))
    return bank


def _text_entries(path: Path) -> list[tuple[str, str]]:
    tabular = path.suffix.lower() in (".csv", ".tsv")
    table = read_table(path, ["concept"])
    # In a plain list, "concept" is a word like any other unless it shares its line with other columns.
    if table is not None and (tabular or (table and len(table[0]) > 1)):
        entries = [(row["concept"], row.get("category", "")) for row in table]
        if len({bool(category) for _, category in entries}) > 1:
            bare = next(concept for concept, category in entries if not category)
            raise TrialsError(f"{path}: {bare!r} has no category, though other concepts have one.")
        return entries
    lines = read_lines(path)
    if lines and (tabular or all(any(mark in line for mark in SEPARATORS) for line in lines)):
        raise TrialsError(
            f"{path} has no `concept` column. Add a header row with `concept` and, if you like, `category`, "
            "or give one concept per line in a .txt file."
        )
    return [(line, "") for line in lines]


def _json_entries(path: Path) -> list[tuple[str, str]]:
    data = read_json(path)
    if isinstance(data, list) and data and all(isinstance(item, dict) for item in data):
        rows = [{tidy(key).casefold(): value for key, value in item.items()} for item in data]
        entries = [(row.get("concept"), row.get("category", "")) for row in rows]
    else:
        lists = data if isinstance(data, dict) else {"": data}
        if not all(isinstance(concepts, list) for concepts in lists.values()):
            raise TrialsError(f"{path} must hold a list of concepts, or {{category: [concepts]}}.")
        entries = [(concept, category) for category, concepts in lists.items() for concept in concepts]
    checked = []
    for concept, category in entries:
        if not (isinstance(concept, str) and isinstance(category, str)):
            raise TrialsError(f"{path} holds an entry that is not text. Give a list of texts in quotes.")
        checked.append((tidy(concept), tidy(category)))
    return [entry for entry in checked if entry[0]]


def read_sentences(path: Path) -> list[str]:
    if path.suffix.lower() == ".json":
        lines = [sentence for sentence, _ in _json_entries(path)]
    elif path.suffix.lower() in (".csv", ".tsv"):
        if (table := read_table(path, ["sentence"])) is None:
            raise TrialsError(
                f"{path} has no `sentence` column. Add one, or give one sentence per line in a .txt file."
            )
        lines = [row["sentence"] for row in table]
    else:
        lines = read_lines(path)
    return _distinct(path, lines, "sentences", MAX_SENTENCE_CHARACTERS)


def read_pairs(path: Path) -> Pairs:
    table = read_table(path, ["concept", "positive", "negative"])
    if not table:
        raise TrialsError(f"{path} needs rows under the columns `concept`, `positive` and `negative`.")
    if len(table) > MAX_ITEMS:
        raise TrialsError(f"{path} holds {len(table):,} pairs; the limit is {MAX_ITEMS:,}.")
    pairs: Pairs = {}
    spelling: dict[str, str] = {}
    for row in table:
        concept = spelling.setdefault(folded(row["concept"]), row["concept"])
        pairs.setdefault(concept, []).append((row["positive"], row["negative"]))
    return pairs


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _distinct(path: Path, items: Sequence[str], kind: str, max_characters: int) -> list[str]:
    if not items:
        raise TrialsError(f"{path} holds no {kind}.")
    if len(items) > MAX_ITEMS:
        raise TrialsError(f"{path} holds {len(items):,} {kind}; the limit is {MAX_ITEMS:,}.")
    if len(longest := max(items, key=len)) > max_characters:
        raise TrialsError(f"{path}: {longest[:30]!r}... is over the limit of {max_characters} characters.")
    first: dict[str, str] = {}
    repeats = []
    for item in items:
        if folded(item) in first:
            repeats.append(item)
        first.setdefault(folded(item), item)
    if repeats:
        warn(f"{path} repeats {sample_of(repeats)}; the first of each is kept.")
    return list(first.values())


def warn_of_bank_words(sentences: Iterable[str], bank: Bank) -> None:
    concepts = tuple(bank)
    found = list(dict.fromkeys(concept for text in sentences for _, concept in mentions(text, concepts)))
    if found:
        warn(f"the sentences contain the concepts {sample_of(found)}, which can cue an answer.")


def sample_of(items: Sequence[str]) -> str:
    more = f" and {len(items) - 3} more" if len(items) > 3 else ""
    return ", ".join(map(repr, items[:3])) + more


def concepts_of(source: Any, kind: str = "concepts") -> Bank:
    return read_concepts(locate(kind, source))


def sentences_of(source: Any) -> list[str]:
    return read_sentences(locate("sentences", source))


def pairs_of(source: Any) -> Pairs:
    return read_pairs(locate("pairs", source))
