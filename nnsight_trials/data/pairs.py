"""Contrast pairs, in the shapes that steering work uses."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ..console import warn
from ..errors import TrialsError
from .sources import Source, Text
from .tables import column_name, lines_of, table_of
from .text import as_text, folded, refuse_many, warn_of_lookalikes

Pairs = dict[str, list[tuple[str, str]]]  # concept to (positive, negative) texts
Triple = tuple[Any, ...]  # a concept, a positive and a negative, as they were given

SIDES = ("positive", "negative")
CAA = ("question", "answer_matching_behavior", "answer_not_matching_behavior")
COUNTERS = {"", "id", "index", "unnamed: 0"}
UNNAMED = "contrast"
SHAPES = (
    "a table with `concept`, `positive` and `negative`; {concept: [positives, negatives]}; CAA's records; "
    "alternating lines; or, in Python, {concept: [(positive, negative), ...]}"
)


def read_pairs(source: Source) -> Pairs:
    triples = list(_triples(source))
    if not triples:
        raise TrialsError(f"{source.name} holds no pairs. Give {SHAPES}.")
    refuse_many(len(triples), "pairs", source.name)
    pairs: Pairs = {}
    spelling: dict[str, str] = {}
    for triple in triples:
        concept, positive, negative = texts = [as_text(value, source.name) for value in triple]
        if not all(texts):
            raise TrialsError(f"{source.name} has a pair with an empty part: {texts!r:.120}.")
        pairs.setdefault(spelling.setdefault(folded(concept), concept), []).append((positive, negative))
    warn_of_lookalikes(pairs, source.name)
    return pairs


def _triples(source: Source) -> Iterator[Triple]:
    data = source.data
    if table := table_of(source, [("concept", *SIDES), SIDES, CAA]):
        yield from _from_rows(source, *table)
    elif isinstance(data, Text):
        lines = lines_of(source)
        lines = lines[2:] if tuple(map(column_name, lines[:2])) == SIDES else lines
        if len(lines) % 2:
            raise TrialsError(f"{source.name} has {len(lines)} lines, which cannot alternate. Give {SHAPES}.")
        yield from _from_sides(source, _own_name(source), lines[::2], lines[1::2])
    elif isinstance(data, dict):
        yield from _from_dict(source)
    elif source.key:
        yield from _of_concept(source, _own_name(source), data)
    else:
        yield from _from_list(source)


def _from_list(source: Source) -> Iterator[Triple]:
    data = source.data
    triples, pairs = _all_of_length(data, 3), _all_of_length(data, 2)
    if not (triples or pairs):
        yield from _of_concept(source, _own_name(source), data)
    elif len(data) == 2 and not _are_tuples(data) and (pairs or data[0][0] != data[1][0]):
        raise TrialsError(f"{source.name} holds two lists, which could be two pairs or two sides. Give {SHAPES}.")
    else:
        yield from (row if triples else (_own_name(source), *row) for row in data)


def _from_rows(source: Source, header: tuple[str, ...], rows: list[dict[str, Any]]) -> Iterator[Triple]:
    if len(header) not in (2, 3):
        raise TrialsError(f"{source.name}: name the columns as #POSITIVE,NEGATIVE or #CONCEPT,POSITIVE,NEGATIVE.")
    others = sorted({name for row in rows for name in row} - {*header} - COUNTERS)
    if header == SIDES and others and not source.columns:
        fix = f"{source.path}#{others[0]},positive,negative or #positive,negative"
        raise TrialsError(
            f"{source.name} has no `concept` column, and `{others[0]}` could be one. "
            + (f"Name the columns, as {fix}." if source.path else "Rename it or drop it.")
        )
    for row in rows:
        if header == CAA:
            # CAA reads the answer's letter, so the letter must be the last token.
            question, *answers = (as_text(row[name], source.name) for name in CAA)
            texts = [f"{question} " + re.sub(r"^(\(\w)\)$", r"\1", answer) for answer in answers]
        else:
            texts = [row[name] for name in header[-2:]]
        column = header[0] if len(header) == 3 and header != CAA else "concept"
        yield row[column] if column in row else _own_name(source), texts[0], texts[1]


def _from_dict(source: Source) -> Iterator[Triple]:
    named = {column_name(key): value for key, value in source.data.items()}
    if not set(SIDES) <= set(named):
        for concept, value in source.data.items():
            yield from _of_concept(source, concept, value)
    elif set(named) == set(SIDES):
        yield from _of_concept(source, _own_name(source), source.data)
    elif set(named) == {"concept", *SIDES} and _is_columns(list(named.values())):
        yield from zip(named["concept"], named["positive"], named["negative"], strict=True)
    else:
        raise _unknown(source)


def _of_concept(source: Source, concept: str, value: Any) -> Iterator[Triple]:
    """Two lists are the two sides, and a list of tuples holds pairs; two of two would be ambiguous otherwise."""
    if isinstance(value, dict) and sorted(named := {column_name(k): v for k, v in value.items()}) == sorted(SIDES):
        yield from _from_sides(source, concept, named["positive"], named["negative"])
    elif _are_tuples(value) and _all_of_length(value, 2):
        yield from ((concept, *pair) for pair in value)
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        for item in value:
            yield from _of_concept(source, concept, item)
    elif isinstance(value, list | tuple) and len(value) == 2 and (
        all(isinstance(side, list) for side in value) or (isinstance(value, tuple) and isinstance(value[0], str))
    ):  # fmt: skip
        yield from _from_sides(source, concept, *value)
    else:
        raise _unknown(source)


def _from_sides(source: Source, concept: str, *sides: Any) -> Iterator[Triple]:
    """Sides of unequal length are repeated until they match, which leaves the mean of each as it is."""
    positives, negatives = (side if isinstance(side, list | tuple) else [side] for side in sides)
    if bool(positives) != bool(negatives):
        raise TrialsError(f"{source.name}: {concept!r} needs both positive and negative texts.")
    count = math.lcm(len(positives), len(negatives))
    refuse_many(count, f"pairs for {len(positives):,} positive and {len(negatives):,} negative texts", source.name)
    return ((concept, positives[n % len(positives)], negatives[n % len(negatives)]) for n in range(count))


def _all_of_length(value: Any, length: int) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(item, list | tuple) and len(item) == length for item in value
    )


def _is_columns(values: list[Any]) -> bool:
    return isinstance(values[0], list | tuple) and _all_of_length(values, len(values[0]))


def _are_tuples(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, tuple) for item in value)


def _own_name(source: Source) -> str:
    """The concept of pairs that name none. CAA keeps each behaviour's `generate_dataset.json` in its own folder."""
    if source.path is None:
        warn(f"the pairs name no concept, so it is called {UNNAMED!r}. To name it, pass {{concept: pairs}}.")
        return UNNAMED
    if source.key:
        return source.key.rpartition("/")[2]
    return source.path.absolute().parent.name if source.path.stem == "generate_dataset" else source.path.stem


def _unknown(source: Source) -> TrialsError:
    return TrialsError(f"{source.name} is not in a known shape. Give {SHAPES}.")
