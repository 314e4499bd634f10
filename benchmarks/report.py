"""Time, peak memory and page size of reports: a real run of the six tasks, repeated over larger grids.

With the argument `demo`, only the demo's size is timed.
"""

import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GROUPS = 6
# Models, layers, strengths, controls, and copies of the real groups.
SIZES = {
    "demo": (1, 4, 3, ["concept", "text"], 1),
    "million": (4, 10, 6, ["concept", "random", "angle-22.5", "angle-45", "text"], 6),
}


def build(root, sizes):
    import shutil

    import numpy as np
    import pyarrow as pa
    from common import MODEL

    import nnsight_trials as nt
    from nnsight_trials.records.shards import read_shard, shards, write_shard

    nt.run(model=MODEL, layers=[21], strengths=[2], groups=GROUPS, out=root / "real")
    real, rng = pa.concat_tables(map(read_shard, shards(root / "real"))), np.random.default_rng(0)
    for name in sizes:
        (models, layers, strengths, controls, copies), total = SIZES[name], 0
        shutil.copytree(root / "real", root / name, ignore=shutil.ignore_patterns("*.parquet"))
        block = pa.concat_tables([real] * copies * strengths).combine_chunks()
        copy, size = np.arange(len(block)) // len(real), len(block)
        laps = copy // strengths
        for number, (model, layer, control) in enumerate(itertools.product(range(models), range(layers), controls)):
            changes = {
                "trial_id": [f"{total + row:016x}" for row in range(size)],
                "model": [f"model-{model}" if model else MODEL] * size,
                "layer": [layer] * size,
                "control": [control] * size,
                "strength": 1.0 + copy % strengths,
                "group": block["group"].to_numpy() + GROUPS * laps,
                "correct": rng.random(size) < block["reference"].to_numpy(),
                # Identical trials would count once.
                **{
                    column: [f"{text}{lap}" for text, lap in zip(block[column].to_pylist(), laps, strict=True)]
                    for column in ("stimulus", "prompt")
                },
            }
            shard = pa.table({key: changes.get(key, block[key]) for key in block.column_names}, schema=block.schema)
            write_shard(root / name / "records" / f"{number}.parquet", shard)
            total += size
        print(f"{name}: {total:,} records")


def timed(folder, label):
    started = time.perf_counter()
    command = [sys.executable, "-c", "from nnsight_trials.cli import main; main()", "report", folder]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0)
    assert status == 0
    wall, size = time.perf_counter() - started, (folder / "report" / "index.html").stat().st_size
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{label}: {wall:.1f} s ({cpu:.1f} s of CPU), peak {usage.ru_maxrss / 1e6:.2f} GB, page {size / 1e6:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        root, sizes = Path(scratch), sys.argv[1:] or list(SIZES)
        # A child inherits its parent's peak memory, so the model stays out of this process.
        builder = multiprocessing.get_context("spawn").Process(target=build, args=(root, sizes))
        builder.start()
        builder.join()
        for name in sizes:
            timed(root / name, name)
            if name == "demo":
                timed(root / name, "demo, again")
