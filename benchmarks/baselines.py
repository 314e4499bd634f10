"""How public code runs these trials. Each takes trials as `show --json` prints them, and returns the answers.

They are handed tokens, vectors and spans ready made, and write no records.
"""

import contextlib
import copy
import functools
import itertools

import torch

NEW_TOKENS = 8
BATCH = 20


def tensors(trial):
    return [(edit["positions"], torch.as_tensor(edit["vector"])) for edit in trial["edits"]]


def choose(trial, logits):
    """As most public code does, by each label's first token."""
    logits = logits.float().cpu()
    return max(
        trial["choices"],
        key=lambda label: float(logits[[form[0] for form in trial["choices"][label] if len(form) == 1]].logsumexp(0)),
    )


def trimmed(ids, stops):
    return ids[: min((ids.index(stop) + 1 for stop in stops if stop in ids), default=None)]


@contextlib.contextmanager
def hooked(model, layer, rows, offset=0):
    def add(_module, _inputs, hidden):
        if hidden.shape[1] > 1:  # the prompt, not a generated token
            for row, edits in enumerate(rows):
                for positions, vector in edits:
                    hidden[row, [position - offset for position in positions]] += vector.to(hidden)

    handle = model.model.layers[layer].register_forward_hook(add)
    try:
        yield
    finally:
        handle.remove()


@torch.no_grad()
def one_hooked_pass_per_trial(model, trials):
    for trial in trials:
        ids = torch.tensor([trial["input_ids"]], device=model.device)
        with hooked(model, trial["layer"], [tensors(trial)]):
            if "choices" in trial:
                yield trial["trial_id"], choose(trial, model(ids).logits[0, -1])
            else:
                reply = model.generate(
                    ids, attention_mask=torch.ones_like(ids), max_new_tokens=NEW_TOKENS, do_sample=False
                )
                yield trial["trial_id"], reply[0, ids.shape[1] :].tolist()


@torch.no_grad()
def batched_hooks_with_a_prefix_cache(model, trials):
    """A group's prompts are cached up to its first injected token, and its trials run in batches by layer."""
    for _, members in itertools.groupby(sorted(trials, key=lambda trial: trial["group"]), lambda trial: trial["group"]):
        group = sorted(members, key=lambda trial: (trial["layer"], len(trial["input_ids"])))
        cut = min(position for trial in group for edit in trial["edits"] for position in edit["positions"])
        prefix = model(torch.tensor([group[0]["input_ids"][:cut]]), logits_to_keep=1).cache
        for (layer, _), same in itertools.groupby(group, lambda trial: (trial["layer"], len(trial["input_ids"]))):
            rest = list(same)
            for batch in (rest[start : start + BATCH] for start in range(0, len(rest), BATCH)):
                ids, cache = torch.tensor([trial["input_ids"] for trial in batch]), copy.deepcopy(prefix)
                cache.batch_repeat_interleave(len(batch))
                with hooked(model, layer, list(map(tensors, batch)), cut):
                    if "choices" in batch[0]:
                        found = map(choose, batch, model(ids[:, cut:], cache=cache, logits_to_keep=1).logits[:, -1])
                    else:
                        replies = model.generate(
                            ids,
                            attention_mask=torch.ones_like(ids),
                            cache=cache,
                            max_new_tokens=NEW_TOKENS,
                            do_sample=False,
                        )
                        found = [
                            trimmed(reply, [model.config.eos_token_id]) for reply in replies[:, ids.shape[1] :].tolist()
                        ]
                yield from zip((trial["trial_id"] for trial in batch), found, strict=True)


@torch.no_grad()
def one_batched_generate(model, trials, new_tokens, stop_ids):
    """For trials that share a prompt, and whose edits last from one of its tokens to the end of the reply."""
    ids = torch.tensor([trial["input_ids"] for trial in trials], device=model.device)
    [start] = {edit["positions"][0] for trial in trials for edit in trial["edits"]}
    layers = {trial["layer"] for trial in trials}
    added = {layer: torch.zeros(len(trials), 1, model.config.hidden_size) for layer in layers}
    for row, trial in enumerate(trials):
        for _, vector in tensors(trial):
            added[trial["layer"]][row] += vector

    def add(vectors, _module, _inputs, hidden):
        hidden[:, start if hidden.shape[1] > 1 else 0 :] += vectors

    with contextlib.ExitStack() as hooks:
        for layer, vectors in added.items():
            hook = functools.partial(add, vectors.to(model.device, model.dtype))
            hooks.enter_context(model.model.layers[layer].register_forward_hook(hook))
        settings = {"max_new_tokens": new_tokens, "eos_token_id": stop_ids, "pad_token_id": stop_ids[0]}
        replies = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **settings)
    return [trimmed(reply, stop_ids) for reply in replies[:, ids.shape[1] :].tolist()]


@contextlib.contextmanager
def plain_training(model, config):
    """Yields a step: PEFT's LoRA on one hooked batch, with logits at the answers alone. The step returns its loss."""
    import peft  # TransformerLens's environment reads this file too, and has no PEFT

    lora = peft.LoraConfig(
        r=config.rank, lora_alpha=config.alpha, lora_dropout=config.dropout, target_modules="all-linear"
    )
    adapted = peft.get_peft_model(model, lora).train()
    parameters = [value for value in adapted.parameters() if value.requires_grad]
    optimiser = torch.optim.AdamW(parameters, lr=config.learning_rate, weight_decay=0)

    def step(group, directions):
        ids = torch.tensor([[*row["ids"], *tail] for row, tail in group], device=model.device)
        edits = [
            [(edit["positions"], edit["scale"] * directions[edit["direction"]]) for edit in row["edits"]]
            for row, _ in group
        ]
        size = len(group[0][1])
        with hooked(model, group[0][0]["edits"][0]["layer"], edits):
            logits = model(ids[:, :-1], logits_to_keep=size, use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), ids[:, -size:].flatten())
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        return loss.item()

    try:
        yield step
    finally:
        adapted.unload().eval()
        vars(model).pop("peft_config", None)


@torch.no_grad()
def one_trace_per_trial(model, trials):
    return [(trial["trial_id"], traced(model, trial)) for trial in trials]


def traced(model, trial):
    ids, block, edits = torch.tensor([trial["input_ids"]]), model.model.layers[trial["layer"]], tensors(trial)
    if "choices" in trial:
        with model.trace(ids):
            for positions, vector in edits:
                block.output[0, positions] += vector
            logits = model.output.logits[0, -1].save()
        return choose(trial, logits)
    with model.generate(ids, max_new_tokens=NEW_TOKENS, do_sample=False) as tracer:
        for positions, vector in edits:
            block.output[0, positions] += vector
        reply = tracer.result.save()
    return reply[0, ids.shape[1] :].tolist()
