"""Charts of calibration, the protocol and the transfer study."""

from typing import Any

import altair as alt
import pandas as pd

from .style import ACCURACY_AXIS, INK, data, diverging, ink, rule, short, styled, task_order, with_intervals

LEGEND = alt.Legend(orient="bottom")


def calibration_chart(doses: pd.DataFrame) -> Any:
    base = alt.Chart().encode(
        x=alt.X(
            "strength:Q",
            title=f"strength ({doses.dose.iloc[0]})",
            scale=alt.Scale(type="log", nice=False, padding=12),
            axis=alt.Axis(values=sorted(set(doses.strength)), format="~g"),
        ),
        y=alt.Y(
            "kl:Q",
            title="KL from the clean run (nats)",
            scale=alt.Scale(type="log", nice=False, padding=12),
            axis=alt.Axis(format="~g", values=[0.001, 0.01, 0.1, 1, 10, 100]),
        ),
        color=alt.Color("layer:O", scale=alt.Scale(scheme="viridis")),
        tooltip=["layer:O", "strength:Q", "norm_ratio:Q", "kl:Q", "regime:N"],
    )
    bounds = [rule(alt.Chart(), y=f"{name}:Q") for name in ("no_effect_kl", "incoherent_kl")]
    shown = doses[(doses.strength > 0) & (doses.kl > 0)].assign(model=short(doses.model))
    panel = alt.layer(base.mark_line(point=True), *bounds).properties(width=280, height=220)
    return styled(
        panel.facet("model:N", data=data(shown), columns=3),
        "Dose calibration",
        "The suggested range lies between the dashed lines.",
    )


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


def trained_task_chart(cells: pd.DataFrame) -> Any:
    """Base against trained, on each adapter's own task."""
    table = cells[cells.control == "concept"]
    own = table[table.adapter.str.replace("@.*", "", regex=True) == table.task]
    both = pd.concat(
        [table[(table.adapter == "") & table.task.isin(own.task)].assign(side="base"), own.assign(side="trained")]
    )
    chart = alt.Chart().encode(y=alt.Y("task:N", title=None, sort=task_order(both.task)))
    base = chart.encode(yOffset="side:N", color=alt.Color("side:N", title=None, legend=LEGEND))
    layers = chart.mark_tick(color="#666666", thickness=2).encode(x="reference:Q") + with_intervals(
        base, "x", "accuracy", "accuracy", **ACCURACY_AXIS
    )
    panel = layers.properties(width=360, height=42 * both.task.nunique()).facet(
        "model:N", data=data(both.assign(model=short(both.model))), columns=1
    )
    return styled(
        panel, "The trained task, on unseen concepts and sentences", "95% intervals; ticks mark the reference."
    )


def geometry_chart(transfer: pd.DataFrame) -> Any:
    """The change under the concept's own direction, beside the change under its controls."""
    table = transfer.assign(
        direction=transfer.control.str.replace(r"^(angle|geometry)-(.*)", r"\2° control", regex=True)
    )
    colour = alt.Color("direction:N", title=None, legend=LEGEND, sort="descending")
    base = alt.Chart().encode(
        y=alt.Y("task:N", title=None, sort=task_order(table.task)),
        yOffset=alt.YOffset("direction:N", sort="descending"),
        color=colour,
    )
    panel = rule(alt.Chart(), x=alt.datum(0)) + with_intervals(
        base, "x", "delta", "trained − base", axis=alt.Axis(format="+%", tickCount=5)
    )
    name = "trained on " + table.adapter if table.model.nunique() == 1 else short(table.model) + " + " + table.adapter
    chart = panel.properties(width=200, height=40 * table.task.nunique()).facet(
        "name:N", data=data(table.assign(name=name)), columns=3
    )
    return styled(chart, "Concept directions against control geometry", "Paired 95% intervals, uncorrected.")


def training_chart(losses: pd.DataFrame, validations: pd.DataFrame) -> Any:
    loss = (
        alt.Chart()
        .mark_line(strokeWidth=1, color="#0072b2")
        .encode(x="step:Q", y=alt.Y("loss:Q", title="training loss"))
    )
    base = alt.Chart().encode(
        x="step:Q",
        y=alt.Y("score:Q", title="held-out score", **ACCURACY_AXIS),
        tooltip=["step:Q", "score:Q", "valid:Q", "drift:Q"],
    )
    score = base.mark_line(point=alt.OverlayMarkDef(color="#0072b2"), color="#0072b2") + base.transform_filter(
        "datum.chosen"
    ).mark_point(size=200, color="#d55e00", strokeWidth=2)
    rows = [
        panel.properties(width=200, height=110).facet(column="run:N", data=data(table)).resolve_scale(x="independent")
        for panel, table in ((loss, losses), (score, validations))
    ]
    return styled(alt.vconcat(*rows), "Training", "The ring marks the chosen checkpoint. Step 0 is the base model.")
