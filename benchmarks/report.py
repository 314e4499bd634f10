"""Time, peak memory and page size of a report over a million records: a real run, repeated over a larger grid."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS, LAYERS, STRENGTHS, CONTROLS = 4, 10, 6, ["concept", "random", "angle-22.5", "angle-45", "text"]
GROUPS, COPIES = 5, 7


def build(root):
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from common import MODEL

    import nnsight_trials as nt

    nt.run(model=MODEL, layers=[21], strengths=[2], groups=GROUPS, out=root)
    paths = list((root / "records").glob("*.parquet"))
    real, rng, total = pa.concat_tables(map(pq.read_table, paths)), np.random.default_rng(0), 0
    for path in paths:
        path.unlink()
    block = pa.concat_tables([real] * COPIES * STRENGTHS).combine_chunks()
    copy, size = np.arange(len(block)) // len(real), len(block)
    for number, (model, layer, control) in enumerate(itertools.product(range(MODELS), range(LAYERS), CONTROLS)):
        changes = {
            "trial_id": [f"{total + row:016x}" for row in range(size)],
            "model": [f"model-{model}"] * size,
            "layer": [layer] * size,
            "control": [control] * size,
            "strength": 1.0 + copy % STRENGTHS,
            "group": block["group"].to_numpy() + GROUPS * (copy // STRENGTHS),
            "correct": rng.random(size) < block["reference"].to_numpy(),
        }
        shard = pa.table({name: changes.get(name, block[name]) for name in block.column_names}, schema=block.schema)
        pq.write_table(shard, root / "records" / f"{number}.parquet", compression="zstd")
        total += size
    print(f"{total:,} records")


if len(sys.argv) > 1:
    build(Path(sys.argv[1]))
else:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, __file__, folder], check=True)
        started = time.perf_counter()
        child = subprocess.Popen(
            [Path(sys.executable).with_name("nnsight-trials"), "report", folder], stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        size = (Path(folder) / "report" / "index.html").stat().st_size
        print(f"{time.perf_counter() - started:.0f} s, peak {usage.ru_maxrss / 1e6:.2f} GB, page {size / 1e6:.1f} MB")
