"""Forks one of NDIF's sandbox runners for each socket path on standard input, and prints its process id."""

import os
import signal
import sys

from ndif.services.ray.sandbox import nns, runner

nns.load_meta_model(sys.argv[1])
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for line in sys.stdin:
    waiting = runner.Runner(line.strip())
    if not (child := os.fork()):
        runner.die_with_parent()
        waiting.serve()
    waiting.socket.close()
    print(child, flush=True)
