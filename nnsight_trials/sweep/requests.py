"""Planned trials become rows of tokens and edits, and rows that are identical become one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..engine.job import Job
from ..engine.shipped.generation import generate_rows
from ..engine.shipped.scoring import score_rows
from ..engine.tokens import Answers, Prompt, Tokens, answers, check_length, encode
from ..interventions.controls import KL_MATCHED, control_directions, written
from ..interventions.doses import Direction, Dose, Doser, Scale, tensors
from ..storage import digest
from ..tasks.task import ProbedTask, Task
from ..trial import MatchedTrial
from .inputs import concept_vectors
from .plan import Plan, Planned


class Edit(NamedTuple):
    concept: str
    positions: Tokens
    direction: Direction
    scale: Scale
    through_reply: bool


class Request(NamedTuple):
    planned: Planned
    prompt: Prompt
    answers: Answers | None
    edits: list[Edit]
    row: dict[str, Any]


class Requests:
    """Making one loads the model, surveys it and fetches the vectors."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._engine = plan, plan.engine
        self._vectors = concept_vectors(plan.engine, plan.inputs, plan.layers)
        self._doser = Doser(plan.engine, plan.config.dose)

    def of(self, task: Task, chunk: list[Planned]) -> list[Request]:
        drawn: dict[Any, list[tuple[Direction, Direction]]] = {}
        doses = [self._doses(task, planned, drawn) for planned in chunk]
        matched = [place for place, planned in enumerate(chunk) if isinstance(planned.trial, MatchedTrial)]
        wanted: list[Any] = [(chunk[place].trial, doses[place][0]) for place in matched]
        solved = dict(zip(matched, self._doser.match(wanted, self._plan.inputs.adapter), strict=True))
        scales = self._doser.scales(dose for place, own in enumerate(doses) if place not in solved for dose in own)
        return [
            self._request(task, planned, own, [solved.get(place) or scales[dose] for dose in own])
            for place, (planned, own) in enumerate(zip(chunk, doses, strict=True))
        ]

    def _doses(self, task: Task, planned: Planned, drawn: dict[Any, Any]) -> list[Dose]:
        (layer, strength, control), config = planned.condition, self._plan.config
        injections = planned.trial.injections
        if control == "text" or not injections:
            return []
        concepts = tuple(injection.concept for injection in injections)
        if (key := (planned.group, layer, control, concepts)) not in drawn:
            vectors = [self._vectors[layer][concept] for concept in concepts]
            directions = control_directions(control, concepts, vectors, (config.seed, task.name, planned.group))
            drawn[key] = [tuple(map(Direction.of, pair)) for pair in zip(vectors, directions, strict=True)]
        same_kl = control == KL_MATCHED or (control == "random" and config.dose == "kl")
        return [
            Dose(layer, strength * injection.weight, concept, direction, same_kl)
            for injection, (concept, direction) in zip(injections, drawn[key], strict=True)
        ]

    def _request(self, task: Task, planned: Planned, doses: list[Dose], scales: list[Scale]) -> Request:
        subject, trial, config = self._engine.subject, planned.trial, self._plan.config
        if planned.condition.control == "text":
            trial = written(trial, self._plan.inputs.materials.prompts["common"]["written"])
        prompt = encode(subject, trial)
        check_length(subject, prompt, 0, task.name)
        edits = [
            Edit(one.concept, prompt.positions(one), dose.direction, scale, one.extent == "through-reply")
            for one, dose, scale in zip(trial.injections, doses, scales, strict=True)
        ]
        # A clean row is the same at every layer, unless the task's own context makes it otherwise.
        any_layer = (self._engine.survey.fast_layers or self._plan.layers)[0]
        row: dict[str, Any] = {
            "ids": prompt.ids,
            "layer": planned.condition.layer if edits or task.context else any_layer,
            "edits": tuple((e.positions, e.direction.key, e.scale.value, e.through_reply) for e in edits),
        }
        if not trial.choices:
            seed = digest(config.seed, task.name, planned.group, planned.rotation)
            return Request(planned, prompt, None, edits, row | {"seed": int(seed[:7], 16) if config.temperature else 0})
        found = answers(subject, prompt, trial)
        return Request(
            planned, prompt, found, edits, row | {"reference": prompt.ids, "stems": found.stems, "picks": found.picks}
        )

    def jobs(self, task: Task, chunk: list[Planned]) -> Iterator[Job]:
        """Each row's tag is the task, and the requests that the row answers."""
        merged: dict[Any, list[Request]] = {}
        for request in self.of(task, chunk):
            merged.setdefault(tuple(request.row.values()), []).append(request)
        size = self._plan.config.job_trials
        for function, scored in ((score_rows, True), (generate_rows, False)):
            alike = [same for same in merged.values() if (same[0].answers is not None) == scored]
            for start in range(0, len(alike), size):
                part = alike[start : start + size]
                yield self._engine.job(
                    function,
                    [same[0].row for same in part],
                    [(task, same) for same in part],
                    self._plan.inputs.adapter,
                    directions=tensors(edit.direction for same in part for edit in same[0].edits),
                    context=task.context,
                    probe=isinstance(task, ProbedTask),
                    temperature=self._plan.config.temperature,
                    max_new_tokens=self._plan.max_new_tokens(task),
                )
