"""Running jobs in this process."""

import warnings
from collections.abc import Callable, Iterable, Iterator

import torch

from ..console import notice
from ..errors import TrialsError, brief
from ..settings import Setup
from .adapters import Adapter
from .job import Finished, Job, JobError, out_of_memory
from .loading import load_module, placement, wrap
from .subject import Subject

GPU_BATCH_TOKENS = 2048
CPU_BATCH_TOKENS = 256


class LocalRunner:
    def __init__(self, subject: Subject, setup: Setup) -> None:
        self.model = wrap(load_module(subject, setup), subject)
        self.facts = {"backend": "local", "device": placement(setup)[0]}
        on_cpu = self.model.device.type == "cpu"
        self.batch_tokens = setup.batch_tokens or (CPU_BATCH_TOKENS if on_cpu else GPU_BATCH_TOKENS)
        self._adapter: Adapter | None = None

    def stream(self, jobs: Iterable[Job], status: Callable[[str], None]) -> Iterator[Finished]:
        """Yield each row's result as soon as it is known."""
        for job in jobs:
            self.use(job.adapter)
            while job.rows:
                left = dict.fromkeys(range(len(job.rows)))
                try:
                    for number, result in self._results(job):
                        del left[number]
                        yield [(job.tags[number], result)]
                except Exception as error:
                    self._shrink(job.only(list(left)), error)
                job = job.only(list(left))

    def _results(self, job: Job) -> Iterator[tuple[int, object]]:
        results = job.function(self.model, job.rows, {"batch_tokens": self.batch_tokens, **job.options})
        while True:
            with torch.no_grad(), warnings.catch_warnings():
                # nnsight warns whenever replies end before the step limit, which is the usual case.
                warnings.filterwarnings("ignore", message=r"(?s).*(was never reached|iteration)")
                if (found := next(results, None)) is None:
                    return
            yield found

    def _shrink(self, job: Job, error: Exception) -> None:
        if not out_of_memory(error):
            raise JobError(job, error) from error
        if self.batch_tokens == 1:
            raise TrialsError("Out of memory on a single trial. Try --dtype bfloat16, or --remote.") from error
        self.batch_tokens //= 2
        notice(f"Out of memory. Going on with batches of {self.batch_tokens} tokens.")

    def use(self, adapter: Adapter | None) -> None:
        if adapter == self._adapter:
            return
        self._adapter = None
        self.model.load_adapter(None)
        try:
            self.model.load_adapter(adapter and str(adapter.folder))
        except Exception as error:
            raise TrialsError(f"The adapter does not fit this model: {brief(error)}") from error
        # New modules start in training mode, with dropout on.
        self.model._module.requires_grad_(False).eval()
        self._adapter = adapter
