"""Charts of a sweep. Each takes the table of the same name from this package."""

from functools import cache
from typing import Any

import altair as alt
import pandas as pd

from ..errors import TrialsError, unknown
from .style import (
    ACCURACY_AXIS,
    CELL_HEIGHT,
    CELL_WIDTH,
    GREY,
    data,
    diverging,
    ink,
    rule,
    short,
    styled,
    task_order,
    with_intervals,
)

METRICS = {
    "accuracy": "Forced-choice accuracy",
    "strict": "Strict accuracy",
    "worst_position": "Worst-position accuracy",
    "valid": "Valid answers",
}
TOOLTIP = ["task:N", "layer:O", "strength:O", "trials:Q", "groups:Q", "reachable:N"]
PERCENTS = [
    "accuracy",
    "ci_low",
    "ci_high",
    "strict",
    "strict_low",
    "strict_high",
    "worst_position",
    "valid",
    "reference",
]
PANEL_COLUMNS = 3


def heatmap(cells: pd.DataFrame, metric: str = "accuracy", control: str = "concept") -> Any:
    """Layer × strength, one panel per task and subject. White is the reference; grey is unreachable."""
    if metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    table = cells[cells.control == control]
    if table.empty:
        raise TrialsError(f"There are no cells with the control {control!r}.")
    table = table.assign(value=table[metric], subject=short(table.subject))
    several = table.subject.nunique() > 1
    drawn = [*(field.split(":")[0] for field in TOOLTIP), *PERCENTS, "value"]
    panels = [
        heatmap_panel(
            data(found[drawn]),
            found.reference.fillna(0).iloc[0],
            found.dose.iloc[0],
            title=alt.Title(task, subtitle=subject if several else "", fontSize=12, anchor="middle", offset=4),
        )
        for task in task_order(table.task)
        for subject, found in table[table.task == task].groupby("subject")
    ]
    columns = min(table.subject.nunique(), 4) if several else PANEL_COLUMNS
    chart = alt.concat(*panels, columns=columns, spacing=22, resolve={"scale": {"color": "independent"}})
    subtitle = "Per cent. White is the reference score, grey is unreachable and blank was not run."
    name = METRICS[metric] + ("" if control == "concept" else f", {control} control")
    return styled(chart, name if several else f"{name}: {table.subject.iloc[0]}", subtitle)


def heatmap_panel(values: Any, reference: float, dose: str, **properties: Any) -> Any:
    """`values` are rows of `cells` with the metric as `value`. The atlas reuses this with its own rows."""
    panel = heatmap_template(reference, dose).copy(deep=False)  # Altair's own setters are slow over many panels
    for name, value in {"data": values, **properties}.items():
        panel[name] = value
    return panel


@cache
def heatmap_template(reference: float, dose: str) -> Any:
    measured = alt.Chart().transform_filter("datum.reachable")
    blocked = alt.Chart().transform_filter("!datum.reachable")
    dark = f"abs(datum.value - {reference}) > {0.7 * max(reference, 1 - reference)}"
    return alt.layer(
        blocked.mark_rect(fill=GREY, stroke="white"),
        blocked.mark_text(text="×", color="white", fontSize=13),
        measured.mark_rect(stroke="#dddddd", strokeWidth=0.5).encode(color=diverging("value", 0, reference, 1, "")),
        measured.transform_calculate(label="format(100 * datum.value, '.0f')")
        .mark_text(fontSize=10)
        .encode(text="label:N", color=ink(dark)),
        width=alt.Step(CELL_WIDTH),
        height=alt.Step(CELL_HEIGHT),
    ).encode(
        x=alt.X("layer:O", title="layer", axis=alt.Axis(labelAngle=0, ticks=False, domain=False)),
        y=alt.Y("strength:O", title=f"strength ({dose})", sort="descending", axis=alt.Axis(ticks=False, domain=False)),
        tooltip=[*TOOLTIP, *(alt.Tooltip(f"{name}:Q", format=".1%") for name in PERCENTS)],
    )


def profile_chart(profile: pd.DataFrame, thresholded: bool = False) -> Any:
    """The six tasks at each subject's shared setting."""
    setting = (
        short(profile.subject)
        + " (layer "
        + profile.layer.astype(str)
        + ", strength "
        + profile.strength.map("{:g}".format)
        + ")"
    )
    chart = alt.Chart(data(profile.assign(setting=setting))).encode(
        y=alt.Y("task:N", sort=task_order(profile.task), title=None)
    )
    base = chart.encode(
        yOffset="setting:N",
        color=alt.Color("setting:N", title=None, legend=alt.Legend(orient="bottom", direction="vertical")),
    )
    if thresholded:
        axis = alt.X("thresholded:Q", title="share of the way from the reference to a perfect score", **ACCURACY_AXIS)
        layers = base.mark_bar(height=2).encode(x=axis) + base.mark_point(filled=True, opacity=1).encode(x=axis)
        note = "Zero unless the 95% interval clears the reference."
    else:
        marks = chart.mark_tick(color="#666666", thickness=2).encode(x="reference:Q")
        layers = marks + with_intervals(base, "x", "accuracy", "accuracy", **ACCURACY_AXIS)
        note = "95% intervals; ticks mark the reference."
    sized = layers.properties(width=380, height=(22 + 8 * setting.nunique()) * profile.task.nunique())
    return styled(
        sized,
        "Tasks at one shared setting" + ", thresholded" * thresholded,
        f"{note} Chosen on the same data, so optimistic.",
    )


def position_chart(positions: pd.DataFrame) -> Any:
    """Accuracy by position. Pass the rows of one cell per subject and task."""
    base = alt.Chart().encode(
        x=alt.X("position:O", axis=alt.Axis(labelAngle=0)),
        xOffset="subject:N",
        color=alt.Color("subject:N", title=None, legend=alt.Legend(orient="bottom", direction="vertical")),
    )
    panel = with_intervals(base, "y", "accuracy", "accuracy", **ACCURACY_AXIS).properties(width=170, height=130)
    chart = by_task(panel, positions)
    return styled(
        chart,
        "Accuracy by target position, in the best cell",
        "95% intervals. In a task with twins, 1 is injected and 2 is clean.",
    )


def difference_chart(differences: pd.DataFrame) -> Any:
    """Control minus concept. Pass the rows of one setting per subject and task."""
    base = alt.Chart().encode(
        y=alt.Y("control:N", title=None),
        yOffset="subject:N",
        color=alt.Color("subject:N", title=None, legend=alt.Legend(orient="bottom", direction="vertical")),
    )
    points = with_intervals(base, "x", "delta", "control − concept", axis=alt.Axis(format="+%", tickCount=5))
    panel = (rule(alt.Chart(), x=alt.datum(0)) + points).properties(
        width=190, height=24 * differences.control.nunique() + 20
    )
    subtitle = "Paired 95% intervals. The cell was chosen for its concept score, which favours negative differences."
    return styled(by_task(panel, differences), "Controls against the concept, in the best cell", subtitle)


def share_chart(shares: pd.DataFrame, column: str, title: str) -> Any:
    """Stacked shares of answers or outcomes, for the rows' `bar` labels."""
    panel = (
        alt.Chart()
        .mark_bar()
        .encode(
            y=alt.Y("bar:N", title=None),
            x=alt.X("share:Q", title="share of trials", **ACCURACY_AXIS),
            color=alt.Color(f"{column}:N", title=column),
            tooltip=[f"{column}:N", "count:Q", alt.Tooltip("share:Q", format=".1%")],
        )
    )
    return styled(by_task(panel.properties(width=190), shares), title, "All reachable cells of the concept condition.")


def by_task(panel: Any, table: pd.DataFrame) -> Any:
    values = data(table.assign(subject=short(table.subject)))
    return panel.facet(alt.Facet("task:N", sort=task_order(table.task)), data=values, columns=PANEL_COLUMNS)
