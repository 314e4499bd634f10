"""Which sentence was injected, when the edit turns each token but keeps its norm?

nnsight-trials run --model HuggingFaceTB/SmolLM2-135M-Instruct --task examples/own_task.py --out runs/own
"""

from nnsight_trials import Injection, Task, Trial, span


def trials(group):
    [concept], (first, second) = group.concepts(1), group.sentences(2)
    prompt = f"A. {span('A', first)}\nB. {span('B', second)}\n\nWhich one feels unusual? Answer A or B."
    for target in ("A", "B"):
        yield Trial(prompt, [Injection(concept, target)], expected=target, choices=["A", "B"])


def context(model, batch):
    block, where = model.layers[batch["layer"]], (batch["rows"], batch["positions"])
    with model.trace(**batch["inputs"]):
        hidden = block.output.clone()
        pushed = hidden[where] + batch["vectors"].to(hidden)
        hidden[where] = pushed * hidden[where].norm(dim=-1, keepdim=True) / pushed.norm(dim=-1, keepdim=True)
        block.output = hidden
        logits = model.output.logits.save()
    return logits


SAME_NORM = Task("same-norm", trials, reference=0.5, context=context)
