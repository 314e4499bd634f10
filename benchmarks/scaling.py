"""Time per trial and peak memory of `localise`, at one size and at ten times it, each in a new process."""

import resource
import subprocess
import sys
import tempfile

from common import timed_sweep, warm_engine

GRID = {"device": "cpu", "recipe": "word", "strengths": [2]}
TRIALS = 25  # in a group

if len(sys.argv) == 1:
    for groups in (4, 40):
        subprocess.run([sys.executable, __file__, str(groups)], check=True)
else:
    groups = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as out:
        seconds = timed_sweep(warm_engine(**GRID), out, groups=groups, **GRID)
    trials, peak = TRIALS * groups, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{trials} trials: {1000 * seconds / trials:.1f} ms per trial, peak {peak:.2f} GB")
