"""Was one token injected? The records keep activations, so that a probe can be set beside the model's report."""

from collections.abc import Iterator
from functools import partial

from ..spans import span
from ..trial import Trial
from .detect import twins
from .task import Group, ProbedTask, wording


def probe(group: Group, single_token: bool = False) -> Iterator[Trial]:
    """`detect` on two sentences, so that clean trials vary enough to set a false-alarm rate."""
    prompt = wording(group, "probe", text=span("text", " ".join(group.sentences(2))))
    return twins(prompt, group.concepts(1)[0], "last-token" if single_token else "span")


DETECT_TOKEN = ProbedTask(
    "detect-token", partial(probe, single_token=True), 0.5, "Detect an injection into a single token"
)
