"""Time per trial and peak memory of `localise`, at one size and at ten times it, each in a new process."""

import resource
import subprocess
import sys
import tempfile

from common import timed_sweep, warm_engine

if len(sys.argv) == 1:
    for groups in (3, 30):
        subprocess.run([sys.executable, __file__, str(groups)], check=True)
else:
    groups = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as out:
        seconds = timed_sweep(warm_engine(device="cpu"), out, groups=groups, device="cpu")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{100 * groups} trials: {10 * seconds / groups:.1f} ms per trial, peak {peak:.2f} GB")
