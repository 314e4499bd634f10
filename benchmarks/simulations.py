"""Error rates, power and coverage on simulated subjects, as Markdown: python benchmarks/simulations.py [RUNS]

Needs no model. To add subjects that are judged by other rules, add a function of the number of runs to TABLES.
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import covering
import simulate_protocol
import subjects

GROUPS = (6, 10, 25)


def verdicts(real, runs):
    yield "Real effect" if real else "Impostor", "Task", "Groups", "Cells", "Found" if real else "Credited"
    for case in subjects.CASES:
        if case.real == real:
            tasks = ", ".join(f"`{task}`" for task in (case.task, *case.more_tasks))
            yield case.name, tasks, case.groups, case.cells, f"{subjects.rate(case, runs):.1%}"


def impostors(runs):
    return verdicts(False, runs)


def effects(runs):
    yield from verdicts(True, runs // 2)
    for metric in ("accuracy", "shift"):
        found = covering.power_at_detectable(metric, 12, runs // 2)
        yield f"The change in {metric} that a null run calls detectable", "`localise`", 12, 8, f"{found:.1%}"


def coverage(runs):
    yield "Interval, in its worst scenario", *(f"{groups} groups" for groups in GROUPS)
    for interval in covering.INTERVALS:
        # The cheap ones get more runs, since a lowest rate picks out noise.
        count = runs if interval in covering.COSTLY else 4 * runs
        yield interval.__doc__, *(f"{interval(np.random.default_rng(0), groups, count):.1%}" for groups in GROUPS)


def protocol(runs):
    return simulate_protocol.error_rates(max(runs // 4, 1))


TABLES = [impostors, effects, coverage, protocol]

if __name__ == "__main__":
    for table in TABLES:
        for number, row in enumerate(table(int(sys.argv[1]) if len(sys.argv) > 1 else 200)):
            print("|", " | ".join(map(str, row)), "|", flush=True)
            if not number:
                print("| --- " * len(row) + "|")
        print()
