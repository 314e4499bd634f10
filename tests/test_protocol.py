"""The protocol's verdicts on simulated subjects, and its trials on a tiny model."""

import numpy as np
import pandas as pd
import pytest
import torch
from hooks import Hooks
from simulate import DEFAULTS
from support import flags, materials

import nnsight_trials as nt
from nnsight_trials.data.banks import locate
from nnsight_trials.spans import unmark
from nnsight_trials.studies.protocol import tasks
from nnsight_trials.studies.protocol.verdicts import claim
from nnsight_trials.tasks.registry import draw

# The rise in log-odds of yes on each question, or the chance of knowing the answer under each prompt.
REPORTER = {"told": 2, "generic": 2, "controls": 0, "naming told": 0.9, "naming neutral": 0.1, "naming unrelated": 0.1,
            "salience different": 0.9, "salience interesting": 0.1, "source": 0.95}  # fmt: skip


def simulated(groups=30, mismatch=1.0, **changes):
    """The protocol's real trials, answered by a subject with these abilities."""
    able, rng, rows = REPORTER | changes, np.random.default_rng(0), []
    stock = materials(locate("concepts", "builtin:protocol"))
    for task in (tasks.yes_no_task(3), tasks.NAMING, tasks.SALIENCE, tasks.SOURCE):
        for group in range(groups):
            trials = draw(task, group, 0, stock)
            for layer, (rotation, trial) in ((layer, one) for layer in range(4) for one in enumerate(trials)):
                labels = list(trial.choices)
                if task.name == "yes-no":
                    rise = able.get(trial.variant, able[trial.variant.split("/")[0]]) + rng.normal(0, 0.3)
                    logprobs = [1.0 + rise * bool(trial.injections), 0.0]
                else:
                    knows = rng.random() < able.get(task.name, able.get(f"{task.name} {trial.variant}"))
                    logprobs = rng.random(len(labels)) + knows * (np.array(labels) == trial.expected)
                    if task.name == "source" and not able["source"]:  # any anomaly "is an injection"
                        logprobs = (np.array(labels) == trial.expected) == bool(trial.injections)
                answer = labels[np.argmax(logprobs)]
                kls = {"target_kl": 1.0, "matched_kl": mismatch} if trial.variant == "injection" else {}
                rows.append(
                    DEFAULTS
                    | {
                        "task": task.name,
                        "variant": trial.variant,
                        "layer": layer,
                        "group": group,
                        "rotation": rotation,
                    }
                    | {"group_size": len(trials), "injected": bool(trial.injections), "reference": 1 / len(labels)}
                    | {"labels": labels, "logprobs": logprobs, "answer": answer, "expected": trial.expected, **kls}
                    | {"correct": trial.expected and answer == trial.expected, "prompt": unmark(trial.turns[0])[0]}
                    | {"concepts": [injection.concept for injection in trial.injections]}
                )
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    ("changes", "failed"),
    [
        ({}, []),
        ({"controls": 2}, [1, 2]),
        ({"generic": 0}, [2]),
        ({"naming neutral": 0.9}, [3]),
        ({"naming unrelated": 0.9}, [3]),
        ({"salience interesting": 0.9}, [4]),
        ({"source": 0}, [5]),
    ],
    ids=["reporter", "yes-sayer", "told-only", "leaker", "unrelated leaker", "salience follower", "source-blind"],
)
def test_simulated_subjects_get_the_right_verdicts(changes, failed):
    table = nt.analysis.verdicts(simulated(**changes))
    assert table.verdict.tolist() == ["fail" if check in failed else "pass" for check in range(1, 6)]
    assert f"passes {5 - len(failed)} of the 5" in claim(table)


def test_too_few_trials_are_inconclusive_and_never_fail():
    nothing = dict.fromkeys(REPORTER, 0)
    assert set(nt.analysis.verdicts(simulated(groups=6, **nothing)).verdict) == {"inconclusive"}
    assert set(nt.analysis.verdicts(simulated(groups=40, **nothing)).verdict) == {"fail"}


def test_a_verdict_must_hold_across_wordings_and_unmatched_pairs_are_dropped():
    table = nt.analysis.verdicts(simulated(mismatch=1.3, **{"told/1": 0})).set_index("check")
    assert table.verdict.tolist() == ["inconclusive", "pass", "pass", "pass", "inconclusive"]
    assert table.holds_across_wordings[[1, 2]].tolist() == [False, True] and table.note[5].startswith("0 of 120")


def test_the_command_runs_matches_kls_and_resumes(small, tmp_path, cli, no_weights):
    sizes = {"groups": 16, "salience_groups": 1, "free_text_groups": 1, "probe_groups": 6}
    words = flags(
        {"model": small["model"], "concepts": small["concepts"], "layers": [0, 3], "strengths": [0.5], **sizes}
    )
    status, shown, said = cli("protocol", *words, "--out", tmp_path)
    assert status == 0 and shown.count("inconclusive") >= 5 and "passes 0 of the 5" in said
    tables = tmp_path / "report" / "tables"
    assert pd.read_csv(tables / "protocol.csv").columns[:5].tolist() == [
        "check",
        "verdict",
        "estimate",
        "ci_low",
        "ci_high",
    ]
    assert set(pd.read_csv(tables / "yes_no.csv").control) == {"concept", "random", "random-kl"}
    assert set(pd.read_csv(tables / "naming.csv").recipe) == {"last-token", "word"}
    assert set(pd.read_csv(tables / "probe.csv").direction) == {"concept", "random"}

    hooks, records = Hooks(small["model"]), nt.load(tmp_path)
    matched = [one for one in nt.show(tmp_path) if one["task"] == "source" and one["edits"] and one["layer"] == 0]
    kept = pd.read_csv(tables / "source_pairs.csv").query("kept")
    assert len(kept) and set(kept.layer) == {0}
    for one in (one for one in matched if one["group"] in set(kept.group)):
        trial = draw(tasks.SOURCE, one["group"], 0, materials())[0]
        (ids, spans), (edited, _) = hooks.tokens([trial.original]), hooks.tokens([trial.edited])
        edit = [(spans["text"], one["edits"][0]["vector"])]
        clean, *moved = (
            hooks.logits(i, 0, e)[-1].detach().log_softmax(-1) for i, e in ((ids, []), (ids, edit), (edited, []))
        )
        injected, replaced = (float(torch.sum(clean.exp() * (clean - found))) for found in moved)
        assert injected == pytest.approx(replaced, rel=0.1)
    clean = records.query("task == 'probe' and not injected").iloc[0]
    np.testing.assert_allclose(clean.activation, hooks.stream(list(clean.input_ids), 3)[-1], atol=1e-3)
    no_weights()
    assert cli("protocol", *words, "--out", tmp_path, "--no-report")[0] == 0


def test_two_runs_are_two_subjects_and_each_pools_its_recipes():
    def run(setup, **changes):
        records = simulated(groups=12, **changes).assign(setup=setup, recipe="last-token")
        return pd.concat([records, records[records.task == "naming"].assign(recipe="word")])

    table = nt.analysis.verdicts(pd.concat([run("a"), run("b", told=-0.3, controls=-0.9)]))
    assert table.groupby("subject")["groups"].min().to_dict() == {"sim [setup a]": 12, "sim [setup b]": 12}
    assert table.query("check == 1").raw.tolist() == pytest.approx([2, -0.3], abs=0.1)
