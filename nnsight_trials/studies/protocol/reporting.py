"""The protocol's section of a report."""

from typing import Any

import altair as alt
import pandas as pd

from ...analysis.frame import SETTING
from ...analysis.style import ACCURACY_AXIS
from ...atlas.section import Finding, Section, Stored, Table
from . import measures
from .charts import by_layer_chart, verdict_chart
from .verdicts import claim, verdicts

METHODS = (
    "In the protocol's checks 1 to 3, every token from the user's turn on was injected. A check passed if its "
    "interval, over all settings, lay above its margin."
)


def sections(stored: Stored) -> list[Section]:
    records = stored.read("study", "labels", "logprobs", "prompt", "concepts", study=["protocol"], task=measures.TASKS)
    if records.empty:
        return []
    tables = {name: table for name, table in all_tables(records).items() if len(table)}
    if "protocol" not in tables:
        return []
    return [
        Section(
            "The Blind Injection Protocol",
            findings=[Finding(claim(rows), rank=1) for _, rows in tables["protocol"].groupby("subject")],
            charts=all_charts(tables),
            tables=[
                Table(name, rows, ["check", "name", "verdict"] * (name == "protocol")) for name, rows in tables.items()
            ],
            methods=[METHODS],
            leads=True,
        )
    ]


def all_tables(records: pd.DataFrame) -> dict[str, pd.DataFrame]:
    frame = measures.protocol_frame(records)
    rises = measures.yes_no_rises(frame)
    return {
        "protocol": verdicts(records),
        "yes_no": measures.yes_no_summary(rises),
        "yes_no_settings": measures.yes_no_table(rises, SETTING),
        "naming": measures.naming_table(frame, []),
        "naming_settings": measures.naming_table(frame, SETTING),
        "free_text_settings": measures.rate_table(frame, "free-text", SETTING),
        "salience": measures.rate_table(frame, "salience", []),
        "source_pairs": measures.source_pairs(frame),
    }


def all_charts(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    charts = {"protocol": verdict_chart(tables["protocol"])}
    if "yes_no_settings" in tables:
        rises = tables["yes_no_settings"].dropna(subset="corrected")
        titles = ("Checks 1 and 2: the rise in yes, beyond that on factual questions", "corrected rise in log-odds")
        charts["yes_no_settings"] = by_layer_chart(
            rises, "corrected", "control", "question", titles, axis=alt.Axis(tickCount=5)
        )
    for name, field, titles in (
        ("naming_settings", "accuracy", ("Check 3: naming the concept under three prompts", "ranked first")),
        (
            "free_text_settings",
            "rate",
            ("Influence without report: the concept in free text", "replies that mention it"),
        ),
    ):
        if name in tables:
            charts[name] = by_layer_chart(tables[name], field, "variant", "recipe", titles, **ACCURACY_AXIS)
    return charts
