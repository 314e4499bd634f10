"""What all the charts share: colour-blind safe colours, type, and the parts of a heatmap."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from ..settings import SIX_TASKS

DIVERGING = ["#b35806", "#f1a340", "#f7f7f7", "#67a9cf", "#08519c"]  # orange below, blue above
CATEGORIES = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777", "#f0e442"]  # Okabe-Ito
GREY, INK = "#b8b8b8", "#222222"
FONT = "Helvetica, Arial, Liberation Sans, sans-serif"
LABELS: dict[str, Any] = {"labelFontSize": 11, "titleFontSize": 11, "titleFontWeight": "normal"}
CELL_WIDTH, CELL_HEIGHT = 38, 28
ACCURACY_AXIS = {"scale": alt.Scale(domain=[0, 1]), "axis": alt.Axis(format="%", values=[0, 0.25, 0.5, 0.75, 1])}


def data(table: pd.DataFrame) -> Any:
    """Inline values, which Altair's limit of 5,000 rows does not apply to. Plain JSON has no NaN."""
    table = table.replace([float("inf"), float("-inf")], None).round(6)
    return {"values": table.astype(object).where(table.notna(), None).to_dict("records")}


def styled(chart: Any, title: str = "", subtitle: str | list[str] = "") -> Any:
    chart = chart.copy(deep=False)  # Altair's own setters would copy every row of data
    if title:
        chart.title = alt.Title(title, subtitle=subtitle)
    chart.config = alt.Config(
        font=FONT,
        background="white",
        view=alt.ViewConfig(stroke=None),
        title=alt.TitleConfig(anchor="start", fontSize=14, subtitleColor="#555555", subtitleFontSize=11, offset=10),
        axis=alt.AxisConfig(**LABELS, gridColor="#eeeeee", labelLimit=260),
        header=alt.HeaderConfig(labelFontSize=12, labelFontWeight="bold", title=None, labelLimit=400),
        legend=alt.LegendConfig(**LABELS, labelLimit=360),
        range=alt.RangeConfig(category=CATEGORIES),
    )
    return chart


def task_order(tasks: pd.Series) -> list[str]:
    found = set(tasks)
    return [task for task in SIX_TASKS if task in found] + sorted(found - set(SIX_TASKS))


def short(subjects: pd.Series) -> pd.Series:
    """Without the organisation, unless that would make two the same."""
    names = subjects.str.replace(r"^[^/\s]+/", "", regex=True)
    return names if names.nunique() == subjects.nunique() else subjects


def diverging(field: str, low: float, centre: float, high: float, title: str, form: str = "%") -> Any:
    """A point above the centre is as strong a colour as a point below it, however lopsided the range."""
    anchors = centre + max(centre - low, high - centre) * np.linspace(-1, 1, len(DIVERGING))
    stops = sorted({float(stop) for stop in anchors.clip(low, high).round(6)})
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in DIVERGING]).T
    colours = ["#" + bytes(round(np.interp(stop, anchors, channel)) for channel in channels).hex() for stop in stops]
    ticks = [low, centre, high] if centre - low > 0.15 * (high - low) else [centre, high]
    legend = alt.Legend(format=form, values=ticks, gradientLength=80, gradientThickness=10)
    return alt.Color(f"{field}:Q", scale=alt.Scale(domain=stops, range=colours), title=title, legend=legend)


def ink(dark_where: str) -> Any:
    """White figures on dark cells."""
    return alt.condition(dark_where, alt.value("white"), alt.value(INK))


def with_intervals(base: Any, along: str, field: str, title: str, **encoding: Any) -> Any:
    """Points with their 95% intervals, along the x or the y axis."""
    channel = alt.X if along == "x" else alt.Y
    bars = base.mark_rule(strokeWidth=1.5).encode(
        **{along: channel("ci_low:Q", title=title, **encoding), f"{along}2": "ci_high:Q"}
    )
    return bars + base.mark_point(filled=True, size=45, opacity=1).encode(
        **{along: channel(f"{field}:Q", title=title, **encoding)}
    )


def rule(base: Any, **position: Any) -> Any:
    return base.mark_rule(strokeDash=[4, 3], color="#666666").encode(**position)
