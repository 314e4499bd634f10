"""The job behind the survey: the same few rows, scored and continued on one path."""

from __future__ import annotations

from typing import Any

import torch

from .generation import generate_rows
from .inputs import Options, Results, Row
from .reading import measure_stream
from .scoring import score_rows


def probe_layers(model: Any, rows: list[Row], options: Options) -> Results:
    """Each row names a layer. It gets two prompts injected in the middle, and one of them at strength 0."""
    stream = options["stream"] or measure_stream(model, options["calibration"], options["depth"])
    direction = torch.randn(stream["sinks"].shape[1], generator=torch.Generator().manual_seed(0))
    options = {**options, "directions": {"probe": direction / direction.norm()}, "dtype": stream["dtype"]}
    options["width"] = len(direction)
    text = options["text"]
    short, long = text[:5], (*text[:2], *text[4:10])
    # The stems branch, which only a correct tree mask survives.
    stems = ((), text[-1:], text[-2:-1])
    asked = {"stems": stems, "picks": tuple((stem, token) for stem in range(3) for token in text), "seed": 0}
    probes = [
        {**asked, "ids": ids, "reference": ids, "layer": row["layer"], "edits": (((2, 3), "probe", scale, False),)}
        for row in rows
        for ids, scale in ((short, 0.0), (short, stream["norms"][row["layer"]]), (long, stream["norms"][row["layer"]]))
    ]
    clean = {**probes[0], "edits": ()}
    scores = dict(score_rows(model, [*probes, clean], options))
    replies = dict(generate_rows(model, probes[1:3], options)) if options["max_new_tokens"] else {}
    for number in range(len(rows)):
        picks = [scores[place]["picks"] for place in (len(probes), *range(3 * number, 3 * number + 3))]
        yield number, {"picks": torch.tensor(picks), "replies": replies, "stream": None if number else stream}
