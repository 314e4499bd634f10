"""The logit lens across depth: does the injection show inside the model, whether or not it reaches the answer?"""

from typing import Annotated

from ...settings.fields import About, LayerList, Many, Source
from ...settings.shared import part
from ...settings.tracing import Tracing
from ..study import Study

PRINTED = ["task", "control", "layer", "strength", "read_layer", "estimate", "ci_low", "ci_high", "output", "case"]


class Lens(Tracing):
    command = "lens"

    tasks: Annotated[
        Many[Source], part("yes-no, which has control questions, or any task with choices.", "Many[Task | Name]")
    ] = ["yes-no", "localise"]
    read_layers: Annotated[
        LayerList | None, About("The layers to read, besides the last. By default all.", "Numbers")
    ] = None


STUDY = Study(
    Lens,
    "Read the answer from every layer, and test where the injection shows most.",
    "each task's peak, chosen on half of the groups and measured on the others",
    lambda peaks: peaks[PRINTED],
)
