"""Against a real NDIF server's sandbox. `make test-remote` starts one and runs these."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import EXAMPLES, SMOL, assert_same_records, flags, widest_gap

import nnsight_trials as nt
from nnsight_trials.engine import remote
from nnsight_trials.settings import SIX_TASKS

SERVER = Path(__file__).parent / "server.sh"
COMMAND = (
    "import nnsight_trials.engine.ndif as n; n.BACK_OFF_SECONDS = 1, 1; from nnsight_trials.cli import main; main()"
)


@pytest.fixture(scope="module")
def smol(small):
    return small | {"model": SMOL, "layers": [21], "strengths": [8], "groups": 1, "max_new_tokens": 4}


def local(**settings):
    return nt.run(**settings, device="cpu")


def test_this_is_the_installed_wheel_against_the_sandbox():
    assert EXAMPLES.parent not in Path(nt.__file__).parents and os.environ["NDIF_API_KEY"] != "trusted"


def test_the_six_tasks_match_local_and_load_no_weights(smol, tmp_path, no_weights):
    grid = smol | {"task": SIX_TASKS, "layers": [3, 21], "dose": "norm", "strengths": [2]}
    here = local(**grid)
    no_weights()
    there = nt.run(**grid, remote=True, out=tmp_path)
    assert_same_records(there, here)
    assert set(there.path) == {"fast"} and there.kl.max() > 1e-3
    manifest = (tmp_path / "manifest.json").read_text()
    facts = json.loads(manifest)["models"][SMOL]
    assert (facts["backend"], facts["dtype"]) == ("ndif", "float32") and os.environ["NDIF_API_KEY"] not in manifest


def test_an_own_context_and_sampling_through_the_reply_match_local(smol):
    grid = smol | {"task": [EXAMPLES / "own_task.py", "thought-report"], "temperature": 0.8, "strengths": [4]}
    there = nt.run(**grid, remote=True)
    assert_same_records(there, local(**grid))
    assert there.reply.nunique() == 2


def test_a_local_adapter_matches_local(smol, tmp_path):
    lesson = {"layer": 21, "epochs": 1, "examples": 12, "learning_rate": 3e-4, "selection_groups": 1}
    nt.train(model=SMOL, baseline=smol["baseline"], recipe="word", task="detect", **lesson, out=tmp_path)
    grid = smol | {"task": ["detect", "open-set"], "max_new_tokens": 2}
    there = nt.run(**grid, adapter=tmp_path, remote=True)
    assert_same_records(there, local(**grid, adapter=tmp_path))
    assert widest_gap(there, local(**grid)) > 0.1


def test_a_small_protocol_matches_local(smol, tmp_path):
    sizes = {"groups": 1, "wordings": 1, "salience_groups": 1, "free_text_groups": 1, "probe_groups": 1}
    grid = {
        "model": SMOL,
        "concepts": smol["concepts"],
        "layers": [24],
        "strengths": [0.4],
        "max_new_tokens": 3,
        **sizes,
    }
    nt.protocol(**grid, device="cpu", out=tmp_path / "here")
    nt.protocol(**grid, remote=True, out=tmp_path / "there")
    here, there = nt.load(tmp_path / "here"), nt.load(tmp_path / "there")
    assert_same_records(there, here)
    np.testing.assert_allclose(np.stack(there.activation.dropna()), np.stack(here.activation.dropna()), atol=1e-2)


def test_check_passes_remotely():
    findings = nt.check(model=SMOL, layers=[27], remote=True).set_index("check")
    assert "failed" not in set(findings.status) and findings.detail["path"] == "fast at every layer (ndif, float32)"


@pytest.mark.parametrize("victim", ["client", "api"])
def test_a_kill_mid_run_ends_with_the_records_of_an_unbroken_run(smol, tmp_path, monkeypatch, victim):
    grid = smol | {"groups": 5, "job_trials": 5, "recipe": "word"}
    words = ["run", *flags(grid), "--remote", "--no-report", "--out", tmp_path]
    with subprocess.Popen([sys.executable, "-c", COMMAND, *words], stderr=subprocess.PIPE, text=True) as client:
        while client.poll() is None and not (
            list(tmp_path.glob("records/*.parquet")) and len(list(tmp_path.glob("jobs/*.json"))) == 2
        ):
            time.sleep(0.02)
        if victim == "client":
            client.kill()
        else:
            subprocess.run(["bash", SERVER, "kill_api"], check=True)
            said = client.communicate(timeout=120)[1]
            subprocess.run(["bash", SERVER, "start_api"], check=True)
            assert client.returncode == 1 and "does not answer" in said and "Traceback" not in said
    stored = len(pd.read_parquet(tmp_path / "records"))
    assert 0 < stored < 25

    sent, send = [], remote.send
    monkeypatch.setattr(remote, "send", lambda *given: sent.append(given[2].__name__) or send(*given))
    nt.run(**grid, remote=True, out=tmp_path)
    assert_same_records(pd.read_parquet(tmp_path / "records"), local(**grid))
    if victim == "client":
        assert sent.count("score_rows") < (25 - stored) / 5  # the jobs in flight were collected, not sent again
