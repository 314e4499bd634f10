"""What each release stored still opens. Add a folder of samples with every new format; never change an old one."""

import json
import shutil

import pytest
from conftest import SAMPLES
from support import SMOL, assert_same_records

import nnsight_trials as nt
from nnsight_trials.engine.subject import find_subject
from nnsight_trials.interventions.vector_files import read_vectors
from nnsight_trials.settings import Setup, settle
from nnsight_trials.studies.train import Train
from nnsight_trials.sweep.inputs import open_engine
from nnsight_trials.training.checkpoints import restore
from nnsight_trials.training.learner import learning

V1 = SAMPLES / "v1"


@pytest.mark.parametrize("name", ["run", "export"])
def test_a_stored_run_loads_replays_and_reports(name, tmp_path):
    assert len(nt.load(V1 / name)) == 8
    assert [len(edit["vector"]) for trial in nt.show(V1 / name) for edit in trial["edits"]] == [576] * 4
    assert (nt.report(V1 / name, out=tmp_path).parent / "tables/cells.csv").read_text().count("\n") == 5


def test_a_stored_config_resumes_its_run_and_gives_the_same_records(tmp_path, monkeypatch):
    stored = nt.load(V1 / "run")
    monkeypatch.setattr("nnsight_trials.engine.subject.hub_revision", lambda *_: stored.revision[0])
    assert nt.dry_run(V1 / "sweep.toml", out=V1 / "run").to_do[0] == 0
    assert_same_records(nt.run(V1 / "sweep.toml"), stored)


def test_stored_vectors_open():
    vectors = read_vectors(str(V1 / "vectors.safetensors"), None, find_subject(SMOL, Setup()), [21])
    assert len(vectors[21]) == 8 and vectors[21]["ice cream"].shape == (576,)


def test_a_stored_adapter_and_checkpoint_open(small, monkeypatch):
    provenance = json.loads((V1 / "adapter/provenance.json").read_text())
    monkeypatch.setattr("nnsight_trials.engine.subject.folder_revision", lambda _: provenance["revision"])
    assert set(nt.run(**small, adapter=V1 / "adapter").adapter) == {"localise"}
    config = settle(Train, None, {"model": small["model"], "task": "localise", "rank": 1})
    with learning(open_engine(config.model, config), config, 0) as learner:
        state, best = restore(V1 / "checkpoint.safetensors", learner)
        assert state["losses"] == provenance["losses"] and best.keys() == learner.weights().keys()


def test_a_later_format_is_refused_with_advice(tmp_path):
    run = shutil.copytree(V1 / "run", tmp_path / "run")
    (run / "manifest.json").write_text(json.dumps(json.loads((run / "manifest.json").read_text()) | {"format": 99}))
    with pytest.raises(nt.TrialsError, match=r"format 99.*Upgrade"):
        nt.report(run)
