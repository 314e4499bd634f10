"""The job behind the survey: the same few rows, scored and continued on one path."""

from __future__ import annotations

from typing import Any

import torch

from .generation import generate_rows
from .inputs import Results
from .reading import measure_stream, outputs_at, typical_norm
from .scoring import score_rows


def probe_places(model: Any, rows: list[Any], options: Any) -> Results:
    """Each row names a place. It gets two prompts injected in the middle, and one of them at strength 0."""
    stream = options["stream"] or measure_stream(model, options["calibration"], options["depth"])
    direction = torch.randn(stream["width"], generator=torch.Generator().manual_seed(0))
    options = {**options, "directions": {"probe": direction / direction.norm()}, "dtype": stream["dtype"]}
    options["width"] = len(direction)
    places = [tuple(row["place"]) for row in rows]
    norms = typical_norms(model, places, stream, options["calibration"])
    text = options["text"]
    short, long = text[:5], (*text[:2], *text[4:10])
    # The stems branch, which only a correct tree mask survives.
    stems = ((), text[-1:], text[-2:-1])
    asked = {"stems": stems, "picks": tuple((stem, token) for stem in range(3) for token in text), "seed": 0}
    edit = {"operation": "add", "positions": (2, 3), "direction": "probe", "through_reply": False}
    probes: list[Any] = [
        {**asked, "ids": ids, "edits": ({**edit, "layer": layer, "site": site, "scale": scale},)}
        for layer, site in places
        for ids, scale in ((short, 0.0), (short, stream["norms"][layer]), (long, stream["norms"][layer]))
    ]
    scores = dict(score_rows(model, [*probes, {**probes[0], "edits": ()}], options))
    replies = dict(generate_rows(model, probes[1:3], options)) if options["max_new_tokens"] else {}
    shared = {"replies": [replies[number]["ids"] for number in sorted(replies)]}
    for number, place in enumerate(places):
        picks = torch.tensor([scores[at]["picks"] for at in (len(probes), *range(3 * number, 3 * number + 3))])
        yield number, shared | {"picks": picks, "norm": norms[place], "stream": None if number else stream}


def typical_norms(model: Any, places: list[Any], stream: dict[str, Any], prompts: list[Any]) -> dict[Any, float]:
    inner = [place for place in places if place[1] != "block"]
    measured = map(typical_norm, outputs_at(model, prompts, inner)) if inner else ()
    return {place: stream["norms"][place[0]] for place in places} | dict(zip(inner, measured, strict=True))
