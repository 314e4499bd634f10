"""Checks 1 and 2: does a question rise by more than an unrelated one like it would?

An injection pulls every answer towards a common value, and harder the more tokens it covers. So the control
questions' rises are fitted on their clean log-odds and lengths, and the asked question is set against that fit.
"""

from os.path import commonprefix

import numpy as np
import pandas as pd
from scipy import stats

from ...analysis.intervals import ALPHA
from .rule import searched, with_pooled

ASKED = ("told", "generic")
MIN_CONTROLS = 12
# How far past the controls' range, as a share of its width, the fit is trusted. And in any case this far.
REACH = 0.5
NEAR = {"clean_log_odds": 0.5, "length": 10}


class Questions:
    """One subject's rises under concept vectors. A concept is a group's only draw, so it is the sample."""

    def __init__(self, rises: pd.DataFrame) -> None:
        rises = rises.assign(variant=rises.variant.astype(str), unit=rises.injection.astype(str))
        each = rises.groupby("variant")
        text = without_template(each.prompt.first())
        self.facts = pd.DataFrame(
            {"kind": each.question.first(), "text": text, "length": text.str.len(), "clean_log_odds": each.clean.mean()}
        )
        self.controls = self.facts[~self.facts.kind.isin(ASKED)]
        # Only concepts that met every question can be compared across them.
        table = rises.groupby(["setting", "unit", "variant"]).raw.mean().unstack().dropna()
        self.rises = table
        # A few controls cannot bear more than a line.
        few = len(self.controls) < MIN_CONTROLS
        odds, length = (self.facts[name] - self.controls[name].mean() for name in NEAR)
        terms = pd.concat([odds * 0 + 1, odds, *([] if few else [length, odds * length])], axis=1)
        design = terms.loc[self.controls.index].to_numpy()
        # A question's predicted rise is a weighted sum of the controls' rises.
        self.weights = pd.DataFrame(terms.to_numpy() @ np.linalg.pinv(design, 1e-9), terms.index, self.controls.index)
        self.freedom = len(design) - (np.linalg.matrix_rank(design, rtol=1e-9) if len(design) else 0)
        self.residuals = table - table[self.controls.index] @ self.weights.T
        self.means = setting_means(self.residuals)

    def wordings(self, kind: str) -> list[str]:
        return list(self.facts.index[self.facts.kind == kind])

    def excess(self, wordings: list[str]) -> pd.DataFrame:
        """The mean residual of these wordings, with an interval over both concepts and questions.

        Paraphrases share their quirks, so together they count as one question, drawn as the controls were.
        """
        table = searched(self.residuals[wordings].mean(axis=1))
        squares = (self.means[self.controls.index] ** 2).sum(axis=1)
        leverage = (self.weights.loc[wordings].mean() ** 2).sum()
        scatter = np.sqrt(squares / (self.freedom or np.nan) * (1 + leverage))
        below, above = (stats.t.isf(ALPHA / 2 / tests, self.freedom) * scatter for tests in (max(len(table), 1), 1))
        return table.assign(
            ci_low=table.estimate - np.hypot(table.estimate - table.ci_low, below),
            ci_high=table.estimate + np.hypot(table.ci_high - table.estimate, above),
        )

    def lacking(self, wordings: list[str]) -> str:
        """Why the controls cannot speak for these wordings, if they cannot."""
        if len(self.controls) < MIN_CONTROLS:
            return f"only {len(self.controls)} control questions; run the protocol again on this folder to add more"
        for name, near in NEAR.items():
            low, high = self.controls[name].agg(["min", "max"])
            reach = max(REACH * (high - low), near)
            if not self.facts[name][wordings].between(low - reach, high + reach).all():
                what = name.replace("_log_", " log-")
                return f"no control question comes near it in {what}; add some under [yes-no-controls] with --prompts"
        return ""

    def table(self) -> pd.DataFrame:
        """Each question at each setting."""
        found = pd.DataFrame({"rise": setting_means(self.rises).stack(), "residual": self.means.stack()})
        found = found.assign(predicted=found.rise - found.residual).reset_index().join(self.facts, on="variant")
        return found[
            ["setting", "variant", "kind", "text", "length", "clean_log_odds", "rise", "predicted", "residual"]
        ]


def setting_means(table: pd.DataFrame) -> pd.DataFrame:
    return with_pooled(table).groupby(level="setting").mean()


def without_template(prompts: pd.Series) -> pd.Series:
    """Without the beginning and the ending that all share."""
    start = len(commonprefix(list(prompts)))  # noqa: RUF071
    ending = commonprefix([prompt[start:][::-1] for prompt in prompts]).rstrip("?")  # noqa: RUF071
    return prompts.str[start : -len(ending) or None]
