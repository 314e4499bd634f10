"""A task's trials are dataclasses, which take any value. One of the wrong type is named before it can fail far away."""

import math
from collections.abc import Mapping, Set

from ..console import notice
from ..trial import Injection, Trial


def refuse_malformed(trial: Trial) -> None:
    if not all(isinstance(turn, str) for turn in trial.turns):
        raise TypeError("a prompt is text, or a list of texts that alternate between the user and the assistant")
    for name in ("prefill", "system", "variant", "read"):
        if not isinstance(value := getattr(trial, name), str) and (value is not None or name == "prefill"):
            raise TypeError(f"a trial's {name} must be text, and is {value!r}")
    spellings = trial.choices.values() if isinstance(trial.choices, Mapping) else ()
    if any(isinstance(given, Set) and len(given) > 1 for given in (trial.choices, *spellings)):
        notice("Warning: a set of choices has another order in each process, so it cannot resume.", once=True)
    if "" in list(trial.choices) or len(set(trial.choices)) < len(trial.choices):
        notice("Warning: a trial has an empty or repeated choice, which makes chance look lower.", once=True)
    for injection in trial.injections:
        _refuse_injection(injection)


def _refuse_injection(injection: Injection) -> None:
    layer = injection.layer
    if not (layer is None or type(layer) is int or (isinstance(layer, float) and 0 <= layer <= 1)):
        raise TypeError(f"an injection's layer is a Python int, or a fraction from 0.0 to 1.0, and not {layer!r}")
    if not (hasattr(injection.weight, "__float__") and math.isfinite(injection.weight)):
        raise TypeError(f"an injection's weight must be a finite number, and is {injection.weight!r}")
    if not isinstance(strength := injection.strength or 0, int | float) or not math.isfinite(strength):
        raise TypeError(f"an injection's strength must be a finite Python number, and is {strength!r}")
    if not isinstance(injection.operation or "", str):
        raise TypeError("an injection names its operation. Pass your function to the sweep, as `operation=`")
