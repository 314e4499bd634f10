"""What the model said, right or wrong."""

import json

import pandas as pd

from .accuracy import group_means
from .frame import CELL, TASK, plain, prepared
from .intervals import intervals


def shares(frame: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    counts = frame.groupby([*keys, column]).size()
    return plain(pd.DataFrame({"count": counts, "share": counts / counts.groupby(keys).transform("sum")}))


def answer_distribution(records: pd.DataFrame) -> pd.DataFrame:
    """How often each choice was the answer, in each cell."""
    frame = prepared(records)
    return shares(frame[frame.choice_mass.notna()], CELL, "answer")


def outcomes(records: pd.DataFrame) -> pd.DataFrame:
    """The categories of generated replies, with injected and clean trials apart."""
    frame = prepared(records)
    return shares(frame[(frame.outcome != "") & frame.reachable], [*CELL, "injected"], "outcome")


def wrong_guesses(records: pd.DataFrame, top: int = 10) -> pd.DataFrame:
    """The commonest wrong concepts. A clean twin recurs in every cell, and is counted once."""
    frame = prepared(records)
    frame = frame[(frame.outcome == "wrong-concept") & (frame.control == "concept") & frame.reachable]
    frame = frame[frame.injected | ~frame.duplicated([*TASK, "seed", "group", "rotation"])]
    table = shares(frame, [*TASK, "injected"], "answer").rename(columns={"answer": "guess"})
    table = table.sort_values([*TASK, "injected", "count"], ascending=[True, True, False, False], kind="stable")
    return table.groupby([*TASK, "injected"]).head(top).reset_index(drop=True)


def scores(records: pd.DataFrame) -> pd.DataFrame:
    """The rate of each of the grader's measures, such as detected, named, detected_first and coherent."""
    frame = prepared(records)
    frame, keys = frame[(frame.scores != "") & frame.reachable], [*CELL, "injected", "grader", "measure"]
    parsed = [(text, *item) for text in frame.scores.unique() for item in json.loads(text).items()]
    measures = pd.DataFrame(parsed, columns=["scores", "measure", "value"]).astype({"scores": str, "value": float})
    long = frame[[*keys[:-1], "seed", "group", "scores"]].astype({"scores": str}).merge(measures)
    return plain(
        intervals(group_means(long, keys, "value"), keys).drop(columns="p").rename(columns={"estimate": "rate"})
    )
