"""What the Blind Injection Protocol measures. `protocol` turns these into verdicts."""

import numpy as np
import pandas as pd

from ...analysis.frame import GROUP, SETTING, plain, prepared
from ...analysis.intervals import PROPORTION, UNBOUNDED, intervals
from ...analysis.probes import input_only_hits, yes_log_odds

TASKS = ["yes-no", "naming", "free-text", "salience", "source"]
MATCH_TOLERANCE = 0.1
QUESTION = ["subject", "question", "control"]


def protocol_frame(records: pd.DataFrame) -> pd.DataFrame:
    """The protocol's reachable trials. One subject spans its recipes, which check 3 varies on purpose."""
    # A user's task may share a name with one of ours. Only a table with no `study` column is taken on trust.
    frame = prepared(records[records.study == "protocol"] if "study" in records else records)
    frame = frame[frame.family.isin(TASKS)]
    frame = frame[frame.groupby(["subject", "family", *SETTING]).reachable.transform("all")]
    names = frame.subject.astype(str)
    joined = names.str.replace(r" \[(six-task|last-token|word)\]", "", regex=True)
    # Two runs that gave the other checks different recipes are two subjects.
    recipes = frame.recipe.mask(frame.family.isin(["naming", "free-text"])).groupby(joined).transform("nunique")
    return frame.assign(subject=joined.where(recipes <= 1, names))


def summarised(frame: pd.DataFrame, keys: list[str], column: str, bounds: tuple[float, float]) -> pd.DataFrame:
    """The mean over settings within each group, then an interval over groups."""
    return intervals(frame.groupby([*keys, *GROUP])[column].mean(), keys, bounds).drop(columns=["p", "exact"])


def yes_no_rises(frame: pd.DataFrame) -> pd.DataFrame:
    """Per group, setting and question: the rise in log-odds over the clean twin, raw and corrected."""
    trials = frame[frame.family == "yes-no"]
    trials = trials.assign(log_odds=yes_log_odds(trials), variant=trials.variant.astype(str))
    unit = ["subject", "control", *SETTING, *GROUP]
    clean = trials.loc[~trials.injected, [*unit, "variant", "log_odds"]].rename(columns={"log_odds": "clean"})
    rises = trials.loc[trials.injected, [*unit, "variant", "log_odds"]].merge(clean)
    rises["question"] = rises.variant.str.replace(r"/.*", "", regex=True)
    rises["raw"] = rises.log_odds - rises.clean
    bias = rises[rises.question == "controls"].groupby(unit).raw.mean().rename("bias")
    rises = rises.join(bias, on=unit)
    return rises.assign(corrected=rises.raw - rises.bias)


def yes_no_table(rises: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    keys = [*QUESTION, *by]
    clean = rises.assign(false_positives=rises.clean > 0).groupby(keys)[["clean", "false_positives", "raw"]].mean()
    table = clean.join(summarised(rises, keys, "corrected", UNBOUNDED)).rename(columns={"estimate": "corrected"})
    table = plain(table.rename(columns={"clean": "clean_log_odds"}))
    table.loc[table.question == "controls", ["corrected", "ci_low", "ci_high"]] = np.nan
    return table


def yes_no_summary(rises: pd.DataFrame) -> pd.DataFrame:
    """Over all settings, with how many of them rise and how closely each control follows the concept."""
    settings = yes_no_table(rises, SETTING).dropna(subset="corrected")
    concept = settings.loc[settings.control == "concept", ["subject", "question", *SETTING, "corrected"]]
    rows = [
        (*key, len(found), int((found.corrected > 0).sum()), correlation(found.corrected, found.corrected_concept))
        for key, found in settings.merge(
            concept, on=["subject", "question", *SETTING], suffixes=("", "_concept")
        ).groupby(QUESTION)
    ]
    counts = pd.DataFrame(rows, columns=[*QUESTION, "settings", "positive_settings", "correlation_with_concept"])
    return yes_no_table(rises, []).merge(counts, how="left")


def correlation(these: pd.Series, those: pd.Series) -> float:
    return float(these.corr(those)) if len(these) > 2 and these.std() > 0 and those.std() > 0 else np.nan


def naming_table(frame: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    trials = frame[frame.family == "naming"]
    ranks = [
        int((np.asarray(logprobs) >= logprobs[list(labels).index(expected)]).sum())
        for labels, logprobs, expected in zip(trials.labels, trials.logprobs, trials.expected, strict=True)
    ]
    keys = ["subject", "recipe", "variant", *by]
    table = summarised(trials, keys, "hit", PROPORTION).rename(columns={"estimate": "accuracy"})
    return plain(table.assign(mean_rank=trials.assign(rank=ranks).groupby(keys)["rank"].mean()))


def rate_table(frame: pd.DataFrame, task: str, by: list[str]) -> pd.DataFrame:
    """For `free-text` the rate of mentions, and for `salience` the accuracy."""
    table = summarised(frame[frame.family == task], ["subject", "recipe", "variant", *by], "hit", PROPORTION)
    return plain(table.rename(columns={"estimate": "rate"}))


def source_pairs(frame: pd.DataFrame) -> pd.DataFrame:
    """One row per pair of an injection and a text edit, with how well their KLs matched."""
    trials = frame[frame.family == "source"]
    baseline = [input_only_hits(found) for _, found in trials.groupby("subject")]
    trials = trials.assign(input_only=pd.concat(baseline) if baseline else np.nan)
    measures = ["target_kl", "matched_kl", "hit", "input_only"]
    pairs = plain(trials.groupby(["subject", "layer", *GROUP])[measures].mean()).rename(columns={"hit": "accuracy"})
    pairs["mismatch"] = (pairs.matched_kl / pairs.target_kl - 1).abs()
    return pairs.assign(kept=pairs.mismatch <= MATCH_TOLERANCE)
