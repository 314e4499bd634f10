"""Running jobs on NDIF. A ticket on disk names each job in flight, so that a new process can collect it."""

import inspect
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import nnsight
from nnsight.intervention.backends.remote import RemoteError

from ..console import notice
from ..errors import TrialsError
from ..settings import Setup
from ..storage import digest, read_json, write_json
from . import ndif, shipped
from .adapters import low_rank_pairs
from .job import Finished, Job, JobError, out_of_memory
from .loading import weightless
from .shipped.lora import run_job
from .subject import Subject, loading_errors

BATCH_TOKENS = 1024
POLL_SECONDS = (0.2, 5.0)
# A forgotten job and one that is not yet queued both look unknown, so only time tells them apart.
FORGOTTEN_SECONDS = 20
MAX_SUBMISSIONS = 3
TOO_SLOW = "exceeded the execution timeout"
LOST = ("evicted", "try again", "cancelled", "actor died", "actordied", "actorunavailable")
UNAVAILABLE = ("provision", "deploy", "not pinned", "hotswap")


@dataclass(eq=False)
class Flight:
    job: Job
    ticket: Path | None
    backend: Any
    since: float
    submissions: int


class RemoteRunner:
    def __init__(self, subject: Subject, setup: Setup, tickets: Path | None) -> None:
        self.facts = ndif.preflight(subject.name)
        self.model = weightless(subject, setup)
        with loading_errors(subject.source):
            self._key = self.model.to_model_key()
        self.batch_tokens = setup.batch_tokens or BATCH_TOKENS
        self._name, self._setup, self._tickets = subject.name, setup, tickets
        self._flights: list[Flight] = []  # shared, because planning one job can take others
        self._most_rows = sys.maxsize
        self._lora = lru_cache(maxsize=1)(low_rank_pairs)
        nnsight.register(shipped)

    def stream(self, jobs: Iterable[Job], status: Callable[[str], None]) -> Iterator[Finished]:
        """Yield each job's results. Its ticket goes only when the caller comes back, having saved them."""
        source, waiting, own = iter(jobs), deque[Job](), list[Flight]()
        pause = POLL_SECONDS[0]
        try:
            while True:
                while len(self._flights) < self._setup.max_jobs or not own:
                    if not (job := waiting.popleft() if waiting else next(source, None)):
                        break
                    if flight := self._launch(job):
                        own.append(flight)
                        self._flights.append(flight)
                    else:
                        waiting.extendleft(halves(job)[::-1])
                if not own:
                    return
                time.sleep(pause)
                pause = min(pause * 1.1, POLL_SECONDS[1])
                for flight in list(own):
                    results = self._poll(flight, waiting)
                    if results is not None:
                        own.remove(flight)
                        self._flights.remove(flight)
                        pause = POLL_SECONDS[0]
                    if results:
                        yield [(flight.job.tags[number], result) for number, result in results]
                        discard(flight.ticket)
                running = sum(flight.backend.status == "RUNNING" for flight in own)
                status(f"({len(own) - running} queued, {running} running)")
        except ndif.Unreachable:
            for flight in self._flights:
                if flight.ticket:
                    write_json(flight.ticket, {"job_id": flight.backend.job_id, "outage": True})
            raise
        finally:
            self._flights = [flight for flight in self._flights if flight not in own]

    def _launch(self, job: Job) -> Flight | None:
        """Pick up the job's ticket, or submit it. None means that it is known to be too large."""
        ticket = self._tickets / f"{fingerprint(self._key, job)}.json" if self._tickets else None
        held = read_json(ticket) if ticket and ticket.exists() else {}
        flight = Flight(job, ticket, self._backend(held.get("job_id")), time.monotonic(), 0)
        if held.get("split") or (not held and len(job.rows) > self._most_rows):
            return None
        if not held or (held.get("outage") and not self._completed(flight)):
            self._submit(flight)
        return flight

    def _backend(self, job_id: str | None = None) -> Any:
        return ndif.backend(self._key, self.model._remoteable_get_env(), job_id)

    def _completed(self, flight: Flight) -> bool:
        try:
            return ndif.patiently(flight.backend.poll) is not None
        except RemoteError:
            return False

    def _submit(self, flight: Flight) -> None:
        if flight.submissions == MAX_SUBMISSIONS:
            discard(flight.ticket)
            raise TrialsError(f"NDIF lost the same job {MAX_SUBMISSIONS} times. Run the same command again later.")
        job = flight.job
        options = {"batch_tokens": self.batch_tokens, **job.options}
        lora = self._lora(job.adapter) if job.adapter else {}
        if options["context"] and (module := inspect.getmodule(options["context"])):
            nnsight.register(module.__name__)
        flight.backend = ndif.patiently(
            lambda: send(self.model, self._backend(), job.function, job.rows, options, lora)
        )
        flight.backend.status = None  # "received" is only the API's word; the queue has yet to confirm it
        flight.since, flight.submissions = time.monotonic(), flight.submissions + 1
        if flight.ticket:
            write_json(flight.ticket, {"job_id": flight.backend.job_id})

    def _poll(self, flight: Flight, waiting: deque[Job]) -> list[Any] | None:
        """The job's results; none, if it was split instead; or None while it is in flight."""
        flight.backend.status = None
        try:
            saved = ndif.patiently(flight.backend.poll)
        except RemoteError as error:
            return self._failed(flight, ndif.redacted(error), waiting)
        if saved is not None:
            return saved["results"]
        waited = time.monotonic() - flight.since
        if waited > self._setup.job_timeout:
            discard(flight.ticket)
            raise TrialsError(
                f"NDIF did not finish a job within {self._setup.job_timeout:g} s. Run the same command again "
                "to resubmit it, with a larger --job-timeout if the queue is long."
            )
        if flight.backend.status is None and waited > FORGOTTEN_SECONDS * 3**flight.submissions:
            self._submit(flight)
        return None

    def _failed(self, flight: Flight, reason: str, waiting: deque[Job]) -> list[Any] | None:
        job, memory = flight.job, out_of_memory(reason)
        last = reason.strip().splitlines()[-1] if reason.strip() else "no reason given"
        if memory:
            self.batch_tokens = max(self.batch_tokens // 2, 1)
        if (memory or TOO_SLOW in reason) and len(job.rows) > 1:
            notice(f"A job of {len(job.rows)} ran out of {'memory' if memory else 'time'}, so it is split.")
            self._most_rows = (len(job.rows) + 1) // 2
            if flight.ticket:
                write_json(flight.ticket, {"split": True})
            waiting.extendleft(halves(job)[::-1])
            return []
        if "Traceback" not in reason and any(sign in reason.lower() for sign in UNAVAILABLE):
            discard(flight.ticket)
            raise TrialsError(
                f"NDIF cannot serve {self._name} ({last[:200]}). Choose a model that `nnsight.status()` lists."
            )
        if not flight.submissions or any(sign in reason.lower() for sign in LOST):
            self._submit(flight)
            return None
        discard(flight.ticket)
        raise JobError(job, RuntimeError(last)) from None


def send(model: Any, backend: Any, function: Any, rows: Any, options: Any, lora: Any) -> Any:
    with model.session(backend=backend):
        results = nnsight.save(run_job(model, function, rows, options, lora))  # noqa: F841
    return backend


def halves(job: Job) -> list[Job]:
    middle = (len(job.rows) + 1) // 2
    return [job.only(range(middle)), job.only(range(middle, len(job.rows)))]


def fingerprint(model_key: str, job: Job) -> str:
    """Rows name their directions by content, so the tensors themselves can stay out."""
    options = {key: value for key, value in job.options.items() if key not in ("directions", "context", "stream")}
    context = job.options["context"] and inspect.getsource(job.options["context"])
    return digest(
        ndif.host(), model_key, job.function.__name__, job.rows, options, context, job.adapter and job.adapter.content
    )


def discard(ticket: Path | None) -> None:
    if ticket:
        ticket.unlink(missing_ok=True)
