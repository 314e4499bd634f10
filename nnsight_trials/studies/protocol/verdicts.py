"""The protocol's verdicts, as one table. docs/protocol.md states the rule and the margins."""

from functools import cached_property

import pandas as pd

from . import checks
from .measures import NAMING, SOURCE, YES_NO, protocol_frame, with_baseline, yes_no_rises
from .questions import ASKED, Questions

NAMES = {1: "yes-bias", 2: "category-blind", 3: "beyond leakage", 4: "localisation", 5: "source"}
TASKS = {1: YES_NO, 2: YES_NO, 3: NAMING, 4: ["salience"], 5: SOURCE}
COLUMNS = ["check", "verdict", "estimate", "ci_low", "ci_high", "name", "margin", "groups",
           "holds_across_wordings", "raw", "false_positives", "random", "note", "subject",
           "shows_in", "setting", "settings", "paper", "paper_low", "paper_high"]  # fmt: skip
NO_TRIALS = {"verdict": "inconclusive", "groups": 0, "note": "no trials"}


class Evidence:
    """One subject's trials, and what both the verdicts and the report's tables need from them."""

    def __init__(self, subject: str, frame: pd.DataFrame) -> None:
        self.subject, self.frame = subject, frame

    def of(self, *tasks: str) -> pd.DataFrame:
        return self.frame[self.frame.family.isin(tasks)]

    @cached_property
    def rises(self) -> pd.DataFrame:
        return yes_no_rises(self.frame)

    @cached_property
    def questions(self) -> Questions | None:
        if not ((self.frame.family == "yes-no") & (self.frame.control == "concept")).any():
            return None
        return Questions(self.rises[self.rises.control == "concept"])

    @cached_property
    def source(self) -> pd.DataFrame:
        trials = self.of("source")
        return with_baseline(trials) if len(trials) else trials

    def verdicts(self) -> pd.DataFrame:
        found: dict[int, checks.Found] = {}
        if self.questions:
            found |= {n: checks.detection(self.rises, self.questions, kind) for n, kind in enumerate(ASKED, 1)}
        for number, check in ((3, checks.naming), (4, checks.localisation)):
            if len(trials := self.of(*TASKS[number])):
                found[number] = check(trials)
        if len(self.source):
            found[5] = checks.source(pd.concat([self.source, self.of("source-untouched")]))
        rows = [
            found.get(number, NO_TRIALS)
            | {"check": number, "name": name, "subject": self.subject}
            | {"margin": checks.ACCURACY_MARGIN if number == 3 else checks.NATS_MARGIN}
            for number, name in NAMES.items()
        ]
        return pd.DataFrame(rows, columns=COLUMNS)


def evidence(records: pd.DataFrame) -> list[Evidence]:
    return [Evidence(str(subject), frame) for subject, frame in protocol_frame(records).groupby("subject")]


def verdicts(records: pd.DataFrame) -> pd.DataFrame:
    """One row per subject and check: pass, fail or inconclusive, with the paper's own figure beside ours.

    A check passes if it holds at some setting, allowing for the search. It fails if every setting's upper bound
    is under its margin.
    """
    tables = [one.verdicts() for one in evidence(records)]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)
