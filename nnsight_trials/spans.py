"""Marking the stretches of a prompt that an edit can name."""

import re

# Unicode noncharacters, which are set aside for internal use and so cannot clash with real text.
MARKS = "\ufdd0\ufdd1\ufdd2"
SPAN = re.compile("\ufdd0([^\ufdd1]*)\ufdd1([^\ufdd2]*)\ufdd2")


def span(name: str, text: str) -> str:
    """Mark `text` as a span that injections can name. Spans do not nest; the model never sees the marks."""
    return f"{MARKS[0]}{name}{MARKS[1]}{text}{MARKS[2]}"


def unmark(marked: str) -> tuple[str, dict[str, tuple[int, int]]]:
    """The text without its marks, and the characters that each span covers in it."""
    text, spans, cursor = "", {}, 0
    for match in SPAN.finditer(marked):
        text += marked[cursor : match.start()]
        spans[match[1]] = (len(text), len(text) + len(match[2]))
        text += match[2]
        cursor = match.end()
    return text + marked[cursor:], spans
