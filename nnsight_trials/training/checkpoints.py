"""A LoRA run's checkpoints: scoring them, choosing one, and keeping the state that a resume needs."""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, save

from ..engine.adapters import FORMAT
from ..storage import check_format, write_bytes
from ..sweep.execution import batches
from ..sweep.plan import Plan
from ..sweep.requests import Requests
from .learner import Learner, Tensors

MOSTLY_VALID = 0.5


def validate(plan: Plan, requests: Requests) -> dict[str, float]:
    records = [record for found, _ in batches(plan, requests) for record in found]
    return {
        key: sum(bool(record[column]) for record in records) / len(records)
        for key, column in (("score", "correct"), ("valid", "valid"))
    }


def chosen(validations: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The earliest best checkpoint among those that mostly answer validly. Step 0 is the base model."""
    eligible = [found for found in validations if found["step"] and found["valid"] >= MOSTLY_VALID]
    return max(eligible, key=lambda found: found["score"], default=None)


def store(path: Path, learner: Learner, state: dict[str, Any], best: Tensors) -> None:
    tensors = learner.state() | {f"best/{name}": value for name, value in best.items()}
    write_bytes(path, save(tensors, {"format": str(FORMAT), "state": json.dumps(state)}))


def restore(path: Path, learner: Learner) -> tuple[dict[str, Any], Tensors] | None:
    if not path.exists():
        return None
    with safe_open(path, "pt") as file:
        check_format(int(file.metadata()["format"]), FORMAT, path)
        state = json.loads(file.metadata()["state"])
    tensors = load_file(path)
    learner.restore(tensors)
    return state, {name.removeprefix("best/"): value for name, value in tensors.items() if name.startswith("best/")}
