"""The TransformerLens baseline, in its own environment: a line of trials in, a line of answers out."""

import json
import sys
import time

import torch
from baselines import NEW_TOKENS, choose, tensors
from transformer_lens.model_bridge import TransformerBridge


def answer(model, trial):
    ids, edits = torch.tensor([trial["input_ids"]]), tensors(trial)

    def add(hidden, hook):
        for positions, vector in edits if hidden.shape[1] > 1 else []:
            hidden[0, positions] += vector
        return hidden

    hooks = [(f"blocks.{trial['layer']}.hook_out", add)]
    if "choices" in trial:
        return choose(trial, model.run_with_hooks(ids, fwd_hooks=hooks)[0, -1])
    with model.hooks(fwd_hooks=hooks):
        reply = model.generate(ids, max_new_tokens=NEW_TOKENS, do_sample=False, verbose=False)
    return reply[0, ids.shape[1] :].tolist()


torch.set_grad_enabled(False)
bridge = TransformerBridge.boot_transformers(sys.argv[1], device="cpu", dtype=torch.float32)
for line in sys.stdin:
    started = time.perf_counter()
    answers = {trial["trial_id"]: answer(bridge, trial) for trial in json.loads(line)}
    print("RESULT", json.dumps([time.perf_counter() - started, answers]), flush=True)
