"""What a plan's rows are made from, as the manifest states it. Nothing is claimed until rows are stored."""

from typing import Any

from ..engine.loading import placement
from ..records.folder import RunFolder
from ..settings import Setup
from ..tasks.task import Task
from .plan import Plan


def name(plan: Plan) -> str:
    return plan.engine.subject.name if plan.part == "run" else f"{plan.engine.subject.name} ({plan.part})"


def of(plan: Plan) -> dict[str, Any]:
    subject, adapter, config = plan.engine.subject, plan.inputs.adapter, plan.config
    own = {"seed": config.seed, "adapter": adapter and adapter.content, **plan.inputs.identity}
    # A server's dtype is known only once it has run something.
    dtype = plan.engine.survey.stream.get("dtype") or (None if config.remote else placement(config)[1])
    return {
        **{f"{plan.part}: {key}": value for key, value in own.items()},
        f"model: revision of {subject.name}": subject.revision,
        **({f"model: dtype for {subject.name}": dtype} if dtype else {}),
    }


def check(plans: list[Plan], folder: RunFolder) -> None:
    manifest = folder.manifest
    held, asked = set(manifest["models"]), {plan.engine.subject.name for plan in plans}
    if held - asked and asked - held:
        raise folder.conflict("model", ", ".join(sorted(held)), ", ".join(sorted(asked)))
    for plan in plans:
        folder.check(of(plan), manifest)
        for task in plan.tasks:
            _check_task(plan, task, folder, manifest)


def _check_task(plan: Plan, task: Task, folder: RunFolder, manifest: dict[str, Any]) -> None:
    held = manifest["sweeps"].get(name(plan), {}).get("tasks", {}).get(task.name)
    if held and (now := plan.fingerprint(task, held["groups"])) != held["fingerprint"]:
        raise folder.conflict(f"definition of the task {task.name}", held["fingerprint"], now)


def commit(plan: Plan, folder: RunFolder, tasks: set[str]) -> None:
    engine, config = plan.engine, plan.config
    with folder.editing() as manifest:
        folder.check(of(plan), manifest)
        manifest["claims"] |= of(plan)
        manifest["banks"][plan.setup] = list(plan.inputs.materials.bank)

        model = manifest["models"].setdefault(engine.subject.name, {"backends": []})
        model |= {"revision": engine.subject.revision, "depth": engine.subject.depth, **engine.runner.facts}
        model |= {"dtype": engine.survey.stream["dtype"], "typical_norms": engine.survey.stream["norms"]}
        model["backends"] = sorted({*model["backends"], model["backend"]})

        sweep = manifest["sweeps"].setdefault(name(plan), {"tasks": {}})
        sweep |= {"model": engine.subject.name, "part": plan.part, "recipe": plan.inputs.recipe, "dose": config.dose}
        sweep |= {"seed": config.seed, "setup": plan.setup, "temperature": config.temperature, "study": plan.study}
        grid: dict[str, list[Any]] = {"layers": plan.layers, "strengths": config.strengths, "controls": config.controls}
        for key, values in (grid | {"fast_layers": engine.survey.fast_layers}).items():
            sweep[key] = sorted({*sweep.get(key, []), *values})
        for task in (task for task in plan.tasks if task.name in tasks):
            _check_task(plan, task, folder, manifest)
            groups = max(config.groups, sweep["tasks"].get(task.name, {}).get("groups", 0))
            sweep["tasks"][task.name] = {"groups": groups, "fingerprint": plan.fingerprint(task, groups)} | {
                "description": task.description,
                "caveat": task.caveat,
                "ranks": task.ranks,
            }


def resolved(config: Setup) -> dict[str, Any]:
    """The settings as plain data. A task that was passed as an object is known by its name."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, Task):
            return value.name
        return value if isinstance(value, str | int | float | None) else str(value)

    return {key: plain(getattr(config, key)) for key in type(config).model_fields}
