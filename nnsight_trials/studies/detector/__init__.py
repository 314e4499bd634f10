"""A detector trained on single-token injections, tested on directions that it never saw. After Rivera."""

from typing import Annotated

from ...settings.fields import Source
from ...settings.shared import Dose, Groups
from ...training.settings import Strength, Training, split
from ..study import Study


class Detector(Training):
    command = "detector"

    dose: Dose = "norm"  # so that every kind of direction has one size
    strength: Strength = 1
    test_pairs: Annotated[Source, split("Contrast pairs, for directions of an unseen kind.")] = "builtin:moods"
    groups: Groups = 100


STUDY = Study(
    Detector,
    "Train a detector, and test it on unseen concepts and kinds of direction.",
    "the hits and false alarms of the base model, the trained one and the external probe",
    lambda rates: rates[["adapter", "direction", "detector", "hit_rate", "false_alarms", "auc"]],
)
