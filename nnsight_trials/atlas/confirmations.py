"""Hypotheses that were written down before their trials ran: which a run suggests, and how they fared."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ..analysis import best_cells, control_differences
from ..analysis.frame import AXES, DEFAULT_AXES, SETTING, TASK, prepared
from ..analysis.hypotheses import tested
from ..analysis.intervals import ALPHA
from ..errors import TrialsError
from .findings import DOUBTS, at, beside_controls
from .section import Finding, Section, Stored, Table

WHO = ["model", "adapter", "ablated", "recipe", "setup", "seed"]
CELL = [*WHO, "task", *AXES, *SETTING]
STUDY = "confirm"
INTRO = (
    "A search of many cells can find a fluke. So each finding was written down as a hypothesis about one cell, and "
    "then tested once, on concepts and sentences that the search did not use. Only such a finding is called confirmed."
)
METHODS = (
    "Findings marked confirmed were stated in advance, and tested one-sidedly on unused concepts and sentences, with "
    "Holm's correction over the hypotheses."
)
LEAD = ["model", "task", *SETTING, "metric", "verdict", "explored", "estimate", "ci_low", "ci_high", "groups", "p_holm"]


def candidates(stored: Stored) -> pd.DataFrame:
    """Each grid's best cell by accuracy and by shift, where that is `found`; and else by the more sensitive one."""
    frame, gauges = stored.of(""), [name for name, facts in stored.tasks.items() if facts["gauge"]]
    frame = frame[(frame.control == "concept") & ~frame.family.isin(gauges) & ~frame.relayed.astype(bool)]
    rows = []
    for row in best_cells(frame, power=False).itertuples() if len(frame) else ():
        clear = row.case in ("says", "scores")
        cells = {
            "shift": (row.shift_layer, row.shift_strength, row.shift, clear and row.p_shift < row.alpha),
            "accuracy": (
                row.layer,
                row.strength,
                row.accuracy if pd.notna(row.reference) else None,
                row.case == "says",
            ),
        }
        judged = {metric: cell for metric, cell in cells.items() if pd.notna(cell[2])}
        for metric in [metric for metric, cell in judged.items() if cell[3]] or list(judged)[:1]:
            layer, strength, explored, found = judged[metric]
            cell = {name: getattr(row, name) for name in TASK} | {"layer": int(layer), "strength": float(strength)}
            first = frame[(frame[list(cell)] == list(cell.values())).all(axis=1)].iloc[:1].to_dict("records")[0]
            named = {name: first[name] for name in CELL} | {"task": first["family"]}
            named["variant"] = first["variant"] if first["rival"] else ""
            rows.append(named | {"metric": metric, "explored": float(explored), "found": bool(found)})
    if not rows:
        raise TrialsError("There is nothing to confirm: that takes a sweep with right answers that the edit can reach.")
    return pd.DataFrame(rows)


def stated(one: Mapping[str, Any]) -> str:
    details = [f"{axis} {one[axis]}" for axis, usual in DEFAULT_AXES.items() if one[axis] != usual]
    task = ": ".join(filter(None, [one["task"], one["variant"]])) + f" ({', '.join(details)})" * bool(details)
    who = one["model"] + f" + {one['adapter']}" * bool(one["adapter"]) + f" − {one['ablated']}" * bool(one["ablated"])
    claim = "scores of {} shift towards the right answer" if one["metric"] == "shift" else "accuracy of {} beats chance"
    return f"on {task}, {at(one['layer'], one['strength'])}, the {claim.format(who)}"


def verdicts(stored: Stored) -> pd.DataFrame:
    tables = [judged(run["hypotheses"], stored) for run in stored.runs if "hypotheses" in run]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def judged(hypotheses: list[dict[str, Any]], stored: Stored) -> pd.DataFrame:
    """One confirmation. It is judged only once it is whole, so that stopping early cannot choose the outcome."""
    table = pd.DataFrame(hypotheses)
    records = stored.read(study=[STUDY], setup=list(table.setup), seed=list(table.seed))
    frame = prepared(records) if len(records) else stored.frame.iloc[:0]
    cells = [trials_of(one, frame) for one in hypotheses]
    if any(cell.group.nunique() < one["planned"] for cell, one in zip(cells, hypotheses, strict=True)):
        return table.assign(verdict="unfinished", controls="", caveat="")
    asked = [
        cell.iloc[:1][[*TASK, *SETTING]].to_dict("records")[0] | {"metric": one["metric"]}
        for cell, one in zip(cells, hypotheses, strict=True)
    ]
    found = tested(frame, asked)
    verdict = found.holds.map({True: "confirmed", False: "not confirmed"}).mask(
        found.holds & (found.doubt != ""), "uncontrolled"
    )
    differences = control_differences(frame)
    controls = [
        " ".join(
            beside_controls(differences.merge(pd.DataFrame([one])[[*TASK, *SETTING]]), one["metric"] == "accuracy")
        )
        if len(differences)
        else ""
        for one in asked
    ]
    measures = found[["estimate", "ci_low", "ci_high", "reference", "groups", "p", "p_holm", "doubt"]]
    caveats = [stored.tasks[task]["caveat"] for task in table.task]
    return table.join(measures).assign(verdict=verdict, controls=controls, caveat=caveats)


def trials_of(one: dict[str, Any], frame: pd.DataFrame) -> pd.DataFrame:
    wanted = {name: one[name] for name in CELL if name != "task"} | {"family": one["task"], "control": "concept"}
    wanted |= {"variant": one["variant"]} if one["variant"] else {}
    return frame[(frame[list(wanted)] == list(wanted.values())).all(axis=1)]


def sections(stored: Stored) -> Iterator[Section]:
    """A run's report also gives the verdicts of the confirmation inside its folder, and links to its trials."""
    parts = [(verdicts(stored), ""), *((verdicts(Stored([folder])), page) for folder, page in stored.nested.items())]
    if found := [finding(row, page) for table, page in parts for row in table.to_dict("records")]:
        table = pd.concat([table for table, _ in parts if len(table)], ignore_index=True)
        own = stored.of(STUDY)
        shown = Table(
            "confirmation", table.drop(columns=["controls", "caveat"]), [name for name in LEAD if name in table]
        )
        tables = [shown, Table("control_differences", control_differences(own))] if len(own) else [shown]
        yield Section("Confirmation", INTRO, found, tables=tables, methods=[METHODS], leads=True)


def finding(row: dict[str, Any], page: str) -> Finding:
    sentences = [f"The hypothesis was that {stated(row)}."]
    if row["verdict"] == "unfinished":
        sentences.append("Its trials are not all stored, so it is not judged. Run the same command again.")
    elif pd.notna(row["estimate"]):
        size = "{:.3f} nats".format if row["metric"] == "shift" else "{:.0%}".format
        low = size(row["ci_low"]).removesuffix(" nats")
        against = f", against a reference of {row['reference']:.0%}" * (row["metric"] == "accuracy")
        sentences += [
            f"On {row['groups']:.0f} independent groups with fresh concepts, the {row['metric']} is "
            f"{size(row['estimate'])} (95% interval {low} to {size(row['ci_high'])}{against}; "
            f"p = {row['p_holm']:.1g}). The search had found {size(row['explored'])}.",
            "A shift is confirmed only if its interval is above zero too."
            * (row["verdict"] == "not confirmed" and row["p_holm"] < ALPHA),
            DOUBTS[row["doubt"]] if row["verdict"] == "uncontrolled" else "",
            row["controls"],
            "That shows that the injection steers the answer, not that the model inspects itself."
            * (row["verdict"] == "confirmed"),
            row["caveat"] * (row["verdict"] != "not confirmed"),
        ]
    cell = {name: [row[name]] for name in ("model", "setup", "seed", *AXES, *SETTING)} | {"family": [row["task"]]}
    title = f"{row['verdict'].capitalize()}: the {row['metric']} on {row['task']}"
    rank = 0 if row["verdict"] == "confirmed" else 1
    return Finding(" ".join(filter(None, sentences)), cell, rank, row["verdict"], title, page)
