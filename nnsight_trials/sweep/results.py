"""A row's result becomes a record."""

import json
from typing import Any

import numpy as np

from ..engine.shipped.inputs import fits
from ..engine.tokens import Answers
from ..errors import TrialsError
from ..storage import digest
from ..tasks.grading import grade_columns
from ..tasks.registry import failure
from ..tasks.task import Task
from .plan import Plan, content
from .requests import Request


def record(plan: Plan, task: Task, request: Request, result: dict[str, Any]) -> dict[str, Any]:
    planned, prompt, edits = request.planned, request.prompt, request.edits
    subject, adapter, trial = plan.engine.subject, plan.inputs.adapter, planned.trial
    layer, strength, control = planned.condition
    if not result["finite"]:
        raise TrialsError(
            f"{subject.name} gave non-finite scores on {task.name} at layer {layer}, strength {strength:g}, "
            f"control {control}. Lower the strength, or use a wider --dtype."
        )
    at_answer = any(edit.positions[-1] == len(prompt.ids) - 1 for edit in edits)
    chance = 1 / len(trial.choices) if trial.choices and trial.expected is not None else None
    # The worst-matched injection speaks for the trial.
    solved = [edit.scale for edit in edits if edit.scale.target_kl]
    worst = max(solved, key=lambda s: abs((s.matched_kl or 0) / (s.target_kl or 1) - 1), default=None)
    shared = {
        "trial_id": planned.id,
        "model": subject.name,
        "revision": subject.revision,
        "adapter": adapter and adapter.name,
        "adapter_hash": adapter and adapter.content,
        "setup": plan.setup,
        "recipe": plan.inputs.recipe,
        "dose": plan.config.dose,
        "seed": plan.config.seed,
        "task": task.name,
        "study": plan.study,
        "rival": task.rivals,
        "variant": trial.variant,
        **{"wording": "original", "operation": "add", "site": "block", "band": 1},
        "stimulus": digest(prompt.text, content(trial), [e.direction.key for e in edits if control != "concept"]),
        **planned.condition._asdict(),
        "group": planned.group,
        "rotation": planned.rotation,
        "group_size": planned.group_size,
        "concepts": [injection.concept for injection in trial.injections],
        "injected": bool(trial.injections),
        "reachable": not edits or at_answer or bool(task.context) or plan.engine.survey.layers[layer].reachable,
        "expected": trial.expected,
        "reference": chance if task.reference is None else task.reference,
        "target_kl": worst and worst.target_kl,
        "matched_kl": worst and worst.matched_kl,
        "prompt": prompt.text,
        "highlights": [[prompt.offsets[e.positions[0]][0], prompt.offsets[e.positions[-1]][1]] for e in edits],
        "input_ids": prompt.ids,
        "edits": [
            (e.concept, e.positions, e.direction.key, e.scale.value, e.through_reply, layer, "block", "add")
            for e in edits
        ],
        "path": "fast" if took_fast_path(plan, task, request) else "plain",
    }
    if request.answers:
        return shared | scored(request.answers, trial.expected, result, subject.tokenizer)
    reply = subject.tokenizer.decode(result["ids"], skip_special_tokens=True).strip()
    try:
        grade = grade_columns(task.grade(reply, trial.expected, list(plan.inputs.materials.bank)), "rule")
    except Exception as error:
        raise failure(task, f"group {planned.group}, trial {planned.rotation}", error) from error
    return shared | grade | {"reply": reply, "generated_ids": result["ids"]}


def scored(answers: Answers, expected: str | None, result: dict[str, Any], tokenizer: Any) -> dict[str, Any]:
    def logprob(form: tuple[int, ...]) -> float:
        return sum(result["picks"][answers.steps[form[:size]]] for size in range(1, len(form) + 1))

    labels = list(answers.forms)
    logprobs = [float(np.logaddexp.reduce([logprob(form) for form in forms])) for forms in answers.forms.values()]
    answer = labels[int(np.argmax(logprobs))]
    return {
        "answer": answer,
        "correct": None if expected is None else answer == expected,
        "valid": (result["top"],) in answers.steps,
        "labels": labels,
        "logprobs": logprobs,
        "choice_mass": float(np.exp(logprobs).sum()),
        "top_token": tokenizer.decode([result["top"]]),
        "kl": result["kl"],
        "choices": json.dumps(answers.forms, ensure_ascii=False),
        "activation": None if result["final"] is None else result["final"].numpy(),
    }


def took_fast_path(plan: Plan, task: Task, request: Request) -> bool:
    survey, window = plan.engine.survey, {"window": plan.engine.subject.window}
    if task.context:
        return False
    if request.answers:
        return request.row["layer"] in survey.fast_layers and fits(request.row, window, len(request.answers.stems[-1]))
    return survey.fast_replies and fits(request.row, window, plan.max_new_tokens(task))
