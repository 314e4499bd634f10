"""The blind drill: does a detector survive a direction that was chosen to avoid it?"""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from ...settings.fields import MATERIALS, About, Count, Layer, Many, Source, Word
from ...settings.shared import Dose, Groups, OneModel, RecipeName, Setup
from ..study import Study

FORMAT = 1  # of its entry in the manifest, and of its checkpoint
EVADING = {"evades-report": ["report"], "evades-probe": ["probe"], "evades-both": ["report", "probe"]}
DIRECTIONS = ["concept", "random", "pairs", *EVADING]
DETECTORS = ["report", "probe", "refitted-probe", "outlier"]
FIT, THRESHOLD, FRESH, INFLUENCE = "drill-fit", "drill-threshold", "drill-fresh", "influence"
FEWEST_ALARMS = 5  # clean trials above a threshold, or it would be mostly luck
PRINTED = ["direction", "detector", "strength", "detection", "ci_low", "ci_high", "false_alarms", "influence"]
Positive = Annotated[FiniteFloat, Field(gt=0)]


class Drill(Setup):
    command = "drill"

    model: OneModel
    recipe: RecipeName = "word"
    dose: Dose = "norm"
    layer: Annotated[Layer, About("A block from 0, or a fraction of depth.", "float")] = 0.1
    extent: Annotated[
        Word[Literal["last-token", "span", "onward"]], About("What is injected: last-token, span or onward.")
    ] = "last-token"
    strength: Annotated[Positive, About("Where the probe is fitted and directions are optimised.", "float")] = 1
    strengths: Annotated[Many[Positive], About("The points of each curve.", "Numbers")] = [0.125, 0.25, 0.5, 1, 2]
    sample: Annotated[int, Field(ge=4, le=1000), About("How many concepts get directions.", "int")] = 24
    groups: Groups = 240
    steps: Annotated[int, Field(ge=1, le=10_000), About("Gradient steps for each direction.", "int")] = 60
    fit_groups: Annotated[int, Field(ge=16, le=100_000), About("Groups that fit the detectors.", "int")] = 400
    clean_trials: Annotated[Count, About("Trials that set thresholds. As many more test them.", "int")] = 400
    false_alarms: Annotated[float, Field(gt=0, le=0.5), About("The rate that thresholds allow.", "float")] = 0.05
    train_concepts: Annotated[Source, About("The concepts that fit the probe.", "Items", MATERIALS, "always")] = (
        "builtin:train"
    )
    train_sentences: Annotated[Source, About("The sentences to fit and optimise on.", "Items", MATERIALS, "always")] = (
        "builtin:train"
    )

    @model_validator(mode="after")
    def _drillable(self) -> Self:
        if self.remote or self.shard != "0/1":
            raise ValueError(
                "the drill takes gradients, so it runs locally and whole. Its directions can then go to NDIF, with "
                "`run --vectors`"
            )
        if self.dose != "norm":
            raise ValueError("the drill's dose is norm, so that no direction can hide by being shorter")
        if self.clean_trials < (needed := math.ceil(FEWEST_ALARMS / self.false_alarms - 1e-9)):
            raise ValueError(f"a false-alarm rate of {self.false_alarms:g} needs --clean-trials {needed} or more")
        if self.groups < self.sample:
            raise ValueError(f"each of {self.sample} concepts needs a group. Raise --groups, or lower --sample")
        return self


STUDY = Study(
    Drill,
    "Test detectors against directions that are optimised to avoid them.",
    "each detector's detection of each kind of direction, beside that direction's influence",
    lambda table: table[PRINTED],
)
