"""The atlas's sentences, on simulated subjects."""

import numpy as np
import pandas as pd
from simulate import five_way, frame, knows

from nnsight_trials import analysis
from nnsight_trials.analysis.frame import prepared
from nnsight_trials.atlas.findings import findings
from nnsight_trials.atlas.tables import sweep_tables
from nnsight_trials.atlas.warnings import warnings


def tables_of(*records):
    return {name: table for name, table in sweep_tables(prepared(pd.concat(records))).items() if len(table)}


def said(*records):
    return " ".join(findings(tables_of(*records)))


def perfect(**columns):
    return five_way(lambda *given: given[3], **columns)


def test_an_effect_is_told_from_none_without_false_warnings():
    rng = np.random.default_rng(0)
    able, lost = (
        five_way(knows(rng, lambda *_, p=p: p), 3, 2, task=t) for t, p in (("localise", 0.5), ("closed-set", 0))
    )
    text = said(able, lost)
    assert "beats the reference of 20% on localise" in text and "no effect on closed-set" in text
    assert warnings(tables_of(able, lost, perfect(control="text")), [], 0) == []


def test_following_the_injection_is_not_beating_the_reference():
    """Yes to most injections, whatever the concept: exactly the reference of prefill."""
    layer, group, rotation = (axis.ravel() for axis in np.indices((20, 25, 3)))
    answers = np.where((rotation < 2) & (np.random.default_rng(0).random(len(layer)) < 0.7), "Yes", "No")
    grid = {"layer": layer, "group": group, "rotation": rotation, "group_size": 3, "reference": 2 / 3}
    text = said(frame(**grid, task="prefill", answer=answers, expected=np.where(rotation == 0, "Yes", "No")))
    assert "follow the injection on prefill" in text and "beats" not in text


def test_a_guesser_whose_grader_keeps_the_whole_reply_shows_no_effect():
    records = five_way(knows(np.random.default_rng(0), lambda *_: 0), 5, 4)
    assert analysis.best_cells(records.assign(answer="Sentence " + records.answer)).p_grid[0] > 0.05


def test_no_null_is_claimed_without_a_reference_or_enough_groups():
    assert "100% cross-fitted on localise, which has no reference" in said(perfect(reference=np.nan))
    assert "too small to find any effect" in said(perfect(groups=1))


def test_a_missed_kl_target_is_warned_of():
    assert "over 10% from its target" in warnings(tables_of(perfect(target_kl=3.0, matched_kl=1.0)), [], 0)[0]
    assert warnings(tables_of(perfect(target_kl=3.0, matched_kl=3.01)), [], 0) == []


def test_a_second_setup_of_one_task_leaves_the_first_runs_profile_whole():
    profile = tables_of(perfect(), perfect(task="closed-set"), perfect(setup="t"))["profile"]
    assert profile.groupby("subject").size().to_dict() == {"sim [setup s]": 2, "sim [setup t]": 1}
