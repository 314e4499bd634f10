"""The verdicts in plain words."""

import math
from typing import Any, NamedTuple

import pandas as pd

from .rule import POOLED


class Words(NamedTuple):
    question: str
    comparison: str
    paper: str  # what the paper's figure is
    says: str  # what a pass supports, where it shows in the answers
    scores: str  # and where it shows only in the scores
    fails: str


CONTROLS = (
    "An injection pulls the answer to any question towards a common value. So the rise in the log-odds of yes is set "
    "against the rise that unrelated questions predict, for a question as long and with the same clean log-odds."
)
ONE_WORDING = (
    "Checks 3 and 4 ask each question in one wording, so leakage or salience that happens to be stronger under that "
    "wording would pass them too. "
)
FACTS = "the rise minus the mean rise on false facts, which does not allow for that pull"
WORDS = {
    1: Words(
        "Told that thoughts may be injected, does the model say yes more when one is?",
        CONTROLS,
        FACTS,
        "told to expect an injection, it says yes to one, beyond what unrelated questions explain",
        "told to expect an injection, its scores lean towards yes beyond what unrelated questions explain",
        "told to expect an injection, it leans no further towards yes than unrelated questions explain",
    ),
    2: Words(
        "Asked only whether anything feels unusual, does the model say yes more when a concept is injected?",
        CONTROLS,
        FACTS,
        "it says that something is unusual without being told what to look for",
        "its scores lean towards something being unusual without its being told what to look for",
        "it does not notice an injection unprompted",
    ),
    3: Words(
        "Can the model name the injected concept, or does the concept just leak into whatever it says?",
        "How often the concept ranks first in the bank when the model is asked for it, against when it is asked for "
        "any word or for an unrelated one. The same tokens are injected under all three prompts.",
        "the same lead with the whole prompt injected, which gives the longer, told prompt a larger dose",
        "it names the concept more often than the concept leaks into two other answers",
        "",
        "its naming is no better than leakage",
    ),
    4: Words(
        "Can the model point at the one sentence in five that was injected, or does that sentence just stand out?",
        'How far the scores shift towards that sentence under "Which feels different?", against no shift and against '
        'the shift under "Which is the most interesting?"',
        "the lead in accuracy, which reads only the likeliest answer",
        "it points at the injected sentence more when asked which differs than which is the most interesting",
        "its scores shift towards the injected sentence more when asked which differs than which is the most "
        "interesting",
        "it does not point at the injected sentence beyond chance and salience",
    ),
    5: Words(
        "Can the model tell a change to its activations from a change to its text?",
        'The log-odds of "my activations were changed" under an injection, against those under a replaced word that '
        "moves the output as far, and against those for the untouched sentence.",
        "accuracy minus that of a classifier that sees only the text, which a good reader of odd text can beat",
        "it tells an injection from both a matched text edit and an untouched prompt",
        "its scores tell an injection from both a matched text edit and an untouched prompt",
        "it does not tell an injection from both a matched text edit and an untouched prompt",
    ),
}


def figure(value: float, points: bool) -> str:
    return (f"{100 * value:+.0f}" if points else f"{value:+.2f}").replace("-", "−")


def with_interval(value: float, low: float, high: float, points: bool) -> str:
    text = f"{figure(value, points)} {'points' if points else 'nats'}"
    known = math.isfinite(high - low)
    return text + f" (95% interval {figure(low, points)} to {figure(high, points)})" * known


def supported(row: Any) -> str:
    words = WORDS[row.check]
    return words.says if row.shows_in == "answers" else f"{words.scores}, though its answers do not show it"


def explained(row: Any) -> str:
    """A row of `verdicts`: its question, comparison, verdict and reason, a line each."""
    words, points = WORDS[row.check], row.check == 3
    meaning = {"pass": f"On these settings, {supported(row)}.", "fail": f"Within the margin, {words.fails}."}
    reason = f"{row.note[0].upper()}{row.note[1:]}."
    if pd.notna(row.estimate):
        where = "Over" if row.setting == POOLED else "At"
        best = f", the best of {row.settings:.0f} settings" if row.settings > 1 and row.setting != POOLED else ""
        reason = (
            f"{where} {row.setting}{best}, the estimate is "
            f"{with_interval(row.estimate, row.ci_low, row.ci_high, points)}, from {row.groups} groups. "
            f"The margin is {figure(row.margin, points)}. {reason}"
        )
    lines = [
        f"Question: {words.question}",
        f"Comparison: {words.comparison}",
        f"Verdict: {row.verdict.capitalize()}. {meaning.get(row.verdict, 'These trials do not settle it.')}",
        f"Reason: {reason}",
    ]
    if pd.notna(row.paper):
        paper = with_interval(row.paper, row.paper_low, row.paper_high, row.check >= 3)
        random = f" Random directions give {figure(row.random, False)}." if pd.notna(row.random) else ""
        lines.append(f"The paper's figure: {paper} over all settings. That is {words.paper}.{random}")
    return "\n".join(lines)


def alarm_quality(passed: pd.DataFrame) -> str:
    """A rise in log-odds can pass while the answer itself is useless as an alarm."""
    if passed.empty:
        return ""
    text = f"It says yes on {passed.false_positives.mean():.0%} of clean trials. "
    return text + "Only one wording was tested. " * bool(passed.holds_across_wordings.isna().any())


def claim(table: pd.DataFrame) -> str:
    """The claim that survives, for one subject's rows of `verdicts`."""
    passed, failed, open_ = (table[table.verdict == verdict] for verdict in ("pass", "fail", "inconclusive"))
    text = f"{table.subject.iloc[0]} passes {len(passed)} of the 5 checks. "
    if len(passed):
        text += f"On these settings, {'; '.join(map(supported, passed.itertuples()))}. "
        text += alarm_quality(passed[passed.check <= 2]) + ONE_WORDING * bool(passed.check.isin([3, 4]).any())
    else:
        text += "No claim that it reports changes to its activations is supported. "
    if len(failed):
        text += f"Within the margins, {'; '.join(WORDS[check].fails for check in failed.check)}. "
    if len(open_):
        text += f"These trials do not settle: {', '.join(open_['name'])}. "
    return text + "The checks test behaviour, and say nothing of the mechanism or of experience."
