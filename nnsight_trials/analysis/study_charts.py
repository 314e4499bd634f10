"""Charts of the `transfer` table."""

from typing import Any

import altair as alt
import pandas as pd

from .style import INK, data, diverging, ink, short, styled, task_order


def transfer_heatmap(transfer: pd.DataFrame, worst_position: bool = False, control: str = "concept") -> Any:
    """Trained minus base. The trained task is outlined, and a cell that cannot be told from zero is faded."""
    table = transfer[transfer.control == control]
    if worst_position:
        names = {
            "base": "base",
            "trained": "trained",
            "delta": "delta",
            "ci_low": "low",
            "ci_high": "high",
            "significant": "significant",
        }
        table = table.assign(**{name: table[f"worst_{source}"] for name, source in names.items()})
    interval = table.ci_low.map(points) + " to " + table.ci_high.map(points)
    table = table.assign(model=short(table.model), label=table.delta.map(points), interval=interval)
    base = alt.Chart().encode(
        x=alt.X(
            "task:N",
            title="tested on",
            sort=task_order(table.task),
            axis=alt.Axis(
                labelAngle=0,
                labelExpr="split(replace(datum.label, 'semantic-', 'semantic '), ' ')",
                ticks=False,
                domain=False,
            ),
        ),
        y=alt.Y(
            "adapter:N", title="trained on", sort=task_order(table.adapter), axis=alt.Axis(ticks=False, domain=False)
        ),
        tooltip=[
            *(alt.Tooltip(f"{name}:Q", format=".1%") for name in ("base", "trained", "delta", "ci_low", "ci_high")),
            "groups:Q",
        ],
    )
    faded = alt.condition("datum.significant", alt.value(1), alt.value(0.25))
    colour = ink("datum.significant && abs(datum.delta) > 0.6")
    panel = alt.layer(
        base.mark_rect(stroke="#dddddd", strokeWidth=0.5).encode(
            color=diverging("delta", -1, 0, 1, "change", "+%"), fillOpacity=faded
        ),
        base.transform_filter("datum.task == datum.trained_task").mark_rect(fill=None, stroke=INK, strokeWidth=2),
        base.transform_filter("datum.significant")
        .mark_text(dy=-6, fontSize=13, fontWeight="bold")
        .encode(text="label:N", color=colour),
        base.transform_filter("!datum.significant")
        .mark_text(dy=-6, fontSize=12, color="#888888")
        .encode(text="label:N"),
        base.mark_text(dy=9, fontSize=9).encode(text="interval:N", color=colour),
    ).properties(width=alt.Step(84), height=alt.Step(46))
    title = f"Transfer: change in {'worst-position ' if worst_position else ''}accuracy"
    subtitle = "Points, with paired 95% intervals. Faded cells cannot be told from zero after Holm's correction."
    return styled(panel.facet("model:N", data=data(table), columns=1), title, subtitle)


def points(share: float) -> str:
    return f"{round(100 * share):+d}".replace("-", "−") if round(100 * share) else "0"
