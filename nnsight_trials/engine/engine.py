"""One model, wherever it runs. Its weights load when the first job needs them."""

import gc
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from ..console import notice, progress
from ..settings import Setup
from ..spans import span
from ..trial import Trial
from .adapters import Adapter
from .job import Finished, Job
from .local import LocalRunner
from .remote import RemoteRunner
from .rows import Options, Place, Tokens
from .shipped.probing import probe_places
from .subject import find_subject
from .survey import TEXT, Survey, described, extend
from .tokens import Prompt, encode

QUIET_ROWS = 100


class Engine:
    def __init__(self, source: Any, setup: Setup, calibration: list[str], tickets: Path | None = None) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.subject = find_subject(source, setup)
        self.setup, self._tickets = setup, tickets
        self.calibration: list[Prompt] = [encode(self.subject, Trial(span("text", text))) for text in calibration]
        self.survey = Survey()

    @cached_property
    def runner(self) -> LocalRunner | RemoteRunner:
        if self.setup.remote:
            return RemoteRunner(self.subject, self.setup, self._tickets)
        return LocalRunner(self.subject, self.setup)

    def release(self) -> None:
        """Free the weights, so that the next model has room."""
        self.__dict__.pop("runner", None)
        gc.collect()
        torch.cuda.empty_cache()

    def prepare(self, places: Iterable[Place]) -> None:
        """Survey the places that have not been surveyed. Every other job relies on this."""
        if not (new := [place for place in dict.fromkeys(places) if place not in self.survey.places]):
            return
        extend(self.survey, new, self._probe, self.subject.name, try_fast=not self.setup.plain)
        slow = [place for place in new if place not in self.survey.fast_places]
        if slow and not self.setup.plain:
            notice(f"The fast path is not exact on {self.subject.name} at {described(slow)}: they take the plain path.")

    @property
    def probe_text(self) -> Tokens:
        return tuple(self.subject.tokenizer(TEXT).input_ids)

    def _probe(self, places: list[Place], **options: Any) -> list[Any]:
        stream = {key: value for key, value in self.survey.stream.items() if key != "sinks"}  # too large to send
        known = {"calibration": [prompt.ids for prompt in self.calibration], "stream": stream}
        rows = [{"place": place} for place in places]
        return self.gather(probe_places, rows, "survey", text=self.probe_text, **known, **options)

    def job(
        self, function: Any, rows: list[Any], tags: list[Any], adapter: Adapter | None = None, **options: Any
    ) -> Job:
        defaults: Options = {
            "depth": self.subject.depth,
            "width": self.subject.width,
            "window": self.subject.window,
            "stop_ids": self.subject.stop_ids,
            "dtype": self.survey.stream.get("dtype"),
            "fast_places": self.survey.fast_places,
            "fast_replies": self.survey.fast_replies,
            "send_caches": not self.setup.remote or self.survey.stream.get("devices", 1) == 1,
            "directions": {},
            "context": None,
            "standing": [],
            "readouts": {},
            "temperature": 0,
        }
        if options.get("context"):
            options["fast_places"] = []
        return Job(function, rows, tags, {**defaults, **options}, adapter)

    def stream(self, jobs: Iterable[Job], status: Callable[[str], None] = lambda _: None) -> Iterator[Finished]:
        return self.runner.stream(jobs, status)

    def gather(self, function: Any, rows: list[Any], label: str = "", **options: Any) -> list[Any]:
        """Run `function` on `rows`, and return their results in order. A label brings a progress bar."""
        whole, size = self.job(function, rows, list(range(len(rows))), **options), self.setup.job_trials
        jobs = [whole.only(range(len(rows))[start : start + size]) for start in range(0, len(rows), size)]
        results: dict[int, Any] = {}
        slow = self.setup.remote or len(rows) > QUIET_ROWS
        with progress(label, len(rows), unit="rows", shown=bool(label) and slow) as advance:
            for finished in self.stream(jobs, lambda note: advance(0, note)):
                results.update(finished)
                advance(len(finished))
        return [results[number] for number in range(len(rows))]
