"""The short check before every sweep: does an edit work, how far does it reach, and is the fast path exact?"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..errors import TrialsError, brief
from .job import JobError
from .rows import Place

TEXT = "One two three, and then a few more words to follow."
# Half precision moves a log-probability by a few tenths when only the batch's shape changes.
TOLERANCE = {"float32": 1e-3, "bfloat16": 1.0, "float16": 0.2}
NO_EFFECT = 1e-5
CLEAN, ZERO, INJECTED = 0, 1, 2  # rows of `picks`
Probe = Callable[..., list[dict[str, Any]]]


@dataclass(frozen=True)
class PlaceFacts:
    norm: float  # of the median token's output there
    effect: float  # of an edit on earlier tokens
    fast_error: float  # the fast path against the plain one; infinite if it cannot run

    @property
    def reachable(self) -> bool:
        return self.effect > NO_EFFECT


@dataclass
class Survey:
    stream: dict[str, Any] = field(default_factory=dict)  # the blocks' typical norms, their sinks, and the dtype
    places: dict[Place, PlaceFacts] = field(default_factory=dict)
    fast_replies: bool = True

    @property
    def tolerance(self) -> float:
        return TOLERANCE.get(self.stream["dtype"], 1.0)

    @property
    def fast_places(self) -> list[Place]:
        return sorted(place for place, facts in self.places.items() if facts.fast_error <= self.tolerance)


def described(places: list[Place]) -> str:
    """Such as "layers [2, 3] and the mlp of layers [5]"."""
    sites = {site: sorted(layer for layer, other in places if other == site) for _, site in places}
    return " and ".join(f"the {site} of " * (site != "block") + f"layers {layers}" for site, layers in sites.items())


def extend(survey: Survey, places: list[Place], probe: Probe, name: str, try_fast: bool) -> None:
    """Add `places` to the survey. `probe(places, **options)` runs the probing job."""
    try:
        plain = probe(places, fast_places=[], fast_replies=False, max_new_tokens=2)
    except JobError as error:
        raise TrialsError(f"{name} cannot be edited at {described(places)}: {brief(error.error)}") from error
    survey.stream |= plain[0]["stream"]
    if not all(found["picks"].isfinite().all() for found in plain):
        raise TrialsError(f"{name} gives non-finite scores in {survey.stream['dtype']}. Try another --dtype.")
    fast = probe_fast(places, probe) if try_fast else [None] * len(places)
    for place, slow, quick in zip(places, plain, fast, strict=True):
        picks = slow["picks"]
        fast_error = float((quick["picks"] - picks).abs().nan_to_num(float("inf")).max()) if quick else float("inf")
        zero_error, effect = (float((picks[ZERO] - picks[row]).abs().max()) for row in (CLEAN, INJECTED))
        if zero_error > survey.tolerance:
            raise TrialsError(f"On {name}, an edit of strength 0 at {described([place])} changes the output.")
        survey.places[place] = PlaceFacts(slow["norm"], effect, fast_error)
    replies = fast[0] and fast[0]["replies"]
    # In half precision a near tie can fall either way, so there it is enough that the scores agree.
    agreed = replies and (replies == plain[0]["replies"] or survey.stream["dtype"] != "float32")
    survey.fast_replies = survey.fast_replies and bool(agreed) and places[0] in survey.fast_places


def probe_fast(places: list[Place], probe: Probe) -> list[dict[str, Any] | None]:
    """Try everything at once. An error on the server ends a whole job, so only then try the parts apart."""

    def attempt(some: list[Place], replies: bool) -> list[Any]:
        try:
            return probe(some, fast_places=some, fast_replies=replies, max_new_tokens=2 * replies)
        except JobError:
            return []

    return attempt(places, True) or [
        ((place == places[0] and attempt([place], True)) or attempt([place], False) or [None])[0] for place in places
    ]
