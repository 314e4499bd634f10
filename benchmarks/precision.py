"""How far scores and answers move with the path and the dtype, on the six tasks."""

import tempfile

import numpy as np
from common import MODEL

import nnsight_trials as nt


def sweep(dtype, plain):
    with tempfile.TemporaryDirectory() as out:
        records = nt.run(model=MODEL, layers=[3, 15], strengths=[2], groups=3, dtype=dtype, plain=plain, out=out)
    assert set(records["path"]) == {"plain" if plain else "fast"}
    return records.set_index("trial_id").sort_index()


def compare(name, ours, reference):
    assert ours.index.equals(reference.index)
    scored = ours["reply"].isna()
    pairs = zip(ours["logprobs"][scored], reference["logprobs"][scored], strict=True)
    gaps = [np.abs(one - other).max() for one, other in pairs]
    choices = (ours["answer"] != reference["answer"])[scored]
    replies = (ours["reply"] != reference["reply"])[~scored]
    print(
        f"{name}: median {np.median(gaps):.2g}, largest {max(gaps):.2g}; "
        f"{choices.sum()} of {len(choices)} choices and {replies.sum()} of {len(replies)} replies differ"
    )


exact, half = sweep("float32", plain=True), sweep("bfloat16", plain=True)
compare("float32 fast against float32 plain", sweep("float32", plain=False), exact)
compare("bfloat16 fast against bfloat16 plain", sweep("bfloat16", plain=False), half)
compare("bfloat16 plain against float32 plain", half, exact)
