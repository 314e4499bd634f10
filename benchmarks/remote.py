"""A 500-trial `localise` sweep on NDIF, against one job per trial and against a local run."""

import os
import tempfile

import torch
from common import timed_sweep, warm_engine
from nnsight.intervention.backends.remote import RemoteBackend

SAMPLE = {"groups": 1, "layers": [9, 21], "strengths": [2]}  # 10 trials, at the grid's mean depth
assert "NDIF_HOST" in os.environ, "Use `make bench-remote`, which starts a server."
traffic = {"sent": 0, "received": 0}
post, finalize = RemoteBackend._post, RemoteBackend.finalize


def counted(direction, function):
    def call(backend, *arguments):
        traffic[direction] += len(arguments[-1])
        return function(backend, *arguments)

    return call


def rate(trials, grid, **where):
    engine = warm_engine(**where)
    traffic.update(sent=0, received=0)
    with tempfile.TemporaryDirectory() as out:
        return trials / timed_sweep(engine, out, **grid, **where)


RemoteBackend._post, RemoteBackend.finalize = counted("sent", post), counted("received", finalize)
remote = rate(500, {"groups": 5}, remote=True)
print(f"Per trial: {traffic['sent'] / 500:.0f} bytes sent, {traffic['received'] / 500:.0f} received.")
single = rate(10, SAMPLE | {"job_trials": 1}, remote=True)
torch.set_num_threads(1)  # as the test server has
local = rate(500, {"groups": 5}, device="cpu")
print(f"{remote:.1f} trials/s, which is {remote / single:.0f} times one job per trial ({single:.2f}/s).")
print(f"That is {remote / local:.2f} of the local rate on one thread ({local:.1f}/s).")
