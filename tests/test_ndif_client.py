"""The NDIF client against a scripted stand-in, for faults that the real server cannot be made to show."""

import email
import io

import pytest
import torch
import zstandard
from loopback import serving
from nnsight import CONFIG
from nnsight.schema.request import RequestModel
from support import SMOL

import nnsight_trials as nt
from nnsight_trials.engine import ndif, remote
from nnsight_trials.engine.job import Job
from nnsight_trials.engine.loading import weightless
from nnsight_trials.engine.shipped.scoring import score_rows
from nnsight_trials.engine.subject import find_subject
from nnsight_trials.settings import Setup

KEY = "secret-key-123"


class Server:
    """A job's result is each row doubled, unless `fate(rows)` gives an error, or "forget" or "hang"."""

    def __init__(self, objects):
        self.objects, self.jobs, self.refusals, self.fate = objects, [], [], lambda rows: None
        self.open, self.most_open = set(), 0

    def __call__(self, method, path, headers, body):
        if self.refusals and path.startswith(self.refusals[0][0]):
            return self.refusals.pop(0)[1:]
        if path == "/request":
            form = email.message_from_bytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + body)
            tracer = RequestModel.deserialize(form.get_payload()[1].get_payload(decode=True), self.objects, True)
            rows = tracer.info.frame.f_locals["rows"]
            self.jobs.append((rows, self.fate(rows)))
            self.open.add(len(self.jobs) - 1)
            self.most_open = max(self.most_open, len(self.open))
            return 200, {"id": str(len(self.jobs) - 1), "status": "RECEIVED"}
        if path.startswith(("/response/", "/result/")):
            return self.answer(path, int(path.split("/")[2]))
        return 200, {
            "deployments": {"a": {"repo_id": SMOL, "deployment_level": "HOT"}},
            "packages": {"nnsight": "0.0.1"},
        }

    def answer(self, path, number):
        rows, fate = self.jobs[number]
        if fate == "forget":
            return 404, {}
        if fate:
            return 200, {"id": "x", "status": "RUNNING" if fate == "hang" else "ERROR", "description": fate}
        if path.startswith("/response/"):
            return 200, {"id": "x", "status": "COMPLETED", "data": f"{CONFIG.API.HOST}/result/{number}"}
        self.open.discard(number)
        torch.save({"results": [(place, 2 * row) for place, row in enumerate(rows)]}, buffer := io.BytesIO())
        return 200, zstandard.compress(buffer.getvalue())


@pytest.fixture(scope="module")
def smol():
    subject = find_subject(SMOL, Setup())
    return subject, weightless(subject, Setup())


@pytest.fixture
def server(smol, monkeypatch):
    stand_in = Server(smol[1]._remoteable_persistent_objects())
    with serving(stand_in) as address:
        for target, name, value in (
            (CONFIG.API, "HOST", address),
            (CONFIG.API, "APIKEY", KEY),
            (ndif, "BACK_OFF_SECONDS", (0.01,) * 3),
            (remote, "POLL_SECONDS", (0.01, 0.01)),
            (remote, "FORGOTTEN_SECONDS", 0.02),
            (remote, "weightless", lambda *_: smol[1]),
        ):
            monkeypatch.setattr(target, name, value)
        yield stand_in


@pytest.fixture
def stream(smol, server, tmp_path):
    def start(*sizes, **settings):
        runner = remote.RemoteRunner(smol[0], Setup(remote=True, **settings), tmp_path)
        rows = [list(range(100 * n, 100 * n + size)) for n, size in enumerate(sizes)]
        return runner.stream([Job(score_rows, own, own, {"context": None}) for own in rows], lambda _: None)

    return start


def doubled(finished, count):
    found = [pair for results in finished for pair in results]
    return len(found) == len(dict(found)) == count and all(result == 2 * tag for tag, result in found)


def test_jobs_in_flight_are_bounded_and_versions_are_reported(stream, server, tmp_path, capsys):
    assert doubled(stream(*[3] * 5, max_jobs=2), 15)
    assert server.most_open == 2 and not list(tmp_path.iterdir())
    assert "The server has nnsight 0.0.1 (here 0.8" in capsys.readouterr().err


@pytest.mark.parametrize("reason", ["Your job exceeded the execution timeout of 60s.", "Traceback\nCUDA out of memory"])
def test_a_job_that_is_too_large_is_split(stream, server, reason):
    server.fate = lambda rows: reason if len(rows) > 2 else None
    assert doubled(stream(7, 7, max_jobs=1), 14)
    assert [len(rows) for rows, fate in server.jobs if fate] == [7, 4]  # later jobs are split before they are sent


def test_transient_faults_are_retried_and_a_lost_job_is_resubmitted(stream, server):
    server.refusals = [("/request", 503, {}), ("/request", 429, {}), ("/response", 502, {})]
    fates = iter(["forget", "Replica was evicted. Please try again later.", None])
    server.fate = lambda _: next(fates)
    assert doubled(stream(4), 4) and len(server.jobs) == 3


def test_a_new_client_collects_a_job_and_resubmits_a_forgotten_one(stream, server):
    first = stream(2, 3)
    next(first)
    first.close()  # as if killed before saving
    server.jobs[1] = (server.jobs[1][0], "forget")
    assert doubled(stream(2, 3), 5) and [len(rows) for rows, _ in server.jobs] == [2, 3, 3]


def test_after_an_outage_a_job_that_only_looks_alive_is_resubmitted(stream, server):
    server.fate, server.refusals = lambda _: "hang", [("/response", 503, {})] * 4
    with pytest.raises(nt.TrialsError, match="does not answer"):
        list(stream(2))
    server.fate = lambda _: None
    assert doubled(stream(2, job_timeout=5), 2)


def test_every_wait_has_a_deadline(stream, server):
    server.fate = lambda _: "hang"
    with pytest.raises(nt.TrialsError, match=r"within 0\.05 s"):
        list(stream(2, job_timeout=0.05))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            {"refusals": [("/whoami", 400, {"detail": f"Invalid API key format: '{KEY}'."})]},
            "does not accept your API key",
        ),
        ({"refusals": [("/request", 403, {"detail": f"Invalid API key {KEY}."})]}, "does not accept your API key"),
        ({"refusals": [("/request", 422, {"detail": f"{KEY} sent nonsense"})]}, "<key> sent nonsense"),
        ({"refusals": [("/whoami", 503, {})] * 3}, "does not answer"),
        ({"fate": lambda _: "Error starting model: it is not pinned"}, f"cannot serve {SMOL}"),
        ({"fate": lambda _: f"Traceback\nValueError: {KEY}"}, "ValueError: <key>"),
    ],
)
def test_each_failure_is_one_line_without_the_key(server, cli, tmp_path, fault, message):
    vars(server).update(fault)
    status, shown, said = cli("run", "--model", SMOL, "--task", "detect", "--groups", 1, "--remote", "--out", tmp_path)
    assert status == 1 and message in said.splitlines()[-1] and said.count("Error:") >= 1 and "Traceback" not in said
    assert KEY not in shown + said + "".join(path.read_text() for path in tmp_path.rglob("*.json"))


def test_a_missing_key_and_a_server_that_is_down(server, monkeypatch):
    with serving(server) as closed:
        monkeypatch.setattr(CONFIG.API, "HOST", closed)
    with pytest.raises(nt.TrialsError, match=r"does not answer.*Check NDIF_HOST"):
        ndif.preflight(SMOL)
    monkeypatch.setattr(CONFIG.API, "APIKEY", None)
    with pytest.raises(nt.TrialsError, match="needs an NDIF API key"):
        ndif.preflight(SMOL)


def test_a_dry_run_counts_jobs_without_a_server(cli):
    assert (
        "2,500 trials, 2,500 to do, in 5 jobs"
        in cli("run", "--model", SMOL, "--task", "localise", "--remote", "--dry-run")[1]
    )
