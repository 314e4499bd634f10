"""The protocol's charts."""

from typing import Any

import altair as alt
import pandas as pd

from ...analysis.style import data, rule, short, styled, with_intervals

LEGEND = alt.Legend(orient="bottom")


def verdict_chart(verdicts: pd.DataFrame) -> Any:
    table = verdicts.assign(label=verdicts.check.astype(str) + " " + verdicts.name, subject=short(verdicts.subject))
    colours = alt.Scale(domain=["pass", "fail", "inconclusive"], range=["#0072b2", "#d55e00", "#888888"])

    def panel(rows: pd.DataFrame, title: str, form: str) -> Any:
        base = alt.Chart().encode(
            y=alt.Y("label:N", title=None), color=alt.Color("verdict:N", scale=colours, title=None, legend=LEGEND)
        )
        layers = rule(alt.Chart(), x="margin:Q") + with_intervals(
            base, "x", "estimate", title, axis=alt.Axis(format=form, tickCount=6)
        )
        return layers.properties(width=240, height=alt.Step(28)).facet(
            row=alt.Row("subject:N", header=alt.Header(labelOrient="top")), data=data(rows)
        )

    panels = [
        panel(table[table.check <= 2], "corrected rise in log-odds", "+.1f"),
        panel(table[table.check > 2], "accuracy over the baseline", "+%"),
    ]
    return styled(
        alt.hconcat(*panels),
        "The five checks",
        "95% intervals. A check passes if its interval clears the dashed margin.",
    )


def by_layer_chart(table: pd.DataFrame, field: str, colour: str, row: str, titles: tuple[str, str], **axis: Any) -> Any:
    """A measure against the layer, with a column of panels per strength."""
    base = alt.Chart().encode(
        x=alt.X("layer:O", axis=alt.Axis(labelAngle=0)),
        xOffset=f"{colour}:N",
        color=alt.Color(f"{colour}:N", title=None, legend=LEGEND),
    )
    panel = rule(alt.Chart(), y=alt.datum(0)) + with_intervals(base, "y", field, titles[1], **axis)
    labels = table[row] if table.subject.nunique() == 1 else short(table.subject) + ": " + table[row]
    chart = panel.properties(width=190, height=130).facet(
        row="panel:N",
        column=alt.Column("strength:O", header=alt.Header(labelExpr="'strength ' + datum.value")),
        data=data(table.assign(panel=labels)),
    )
    return styled(chart, titles[0], "95% intervals over groups.")
