"""The transfer study: does training on one task teach the others?"""

from typing import Annotated

from ...settings.fields import Many, Source
from ...settings.shared import SIX_TASKS, Groups, Tasks, part
from ...training.settings import Training
from ..study import Study

PRINTED = ["trained_task", "task", "base", "trained", "delta", "ci_low", "ci_high", "significant"]


class Transfer(Training):
    command = "transfer"

    trained_tasks: Annotated[Many[Source], part("A task to train on.", "Many[Task | Name]")] = [
        "localise",
        "open-set",
        "semantic-odd-one-out",
    ]
    tasks: Tasks = SIX_TASKS[1:]
    groups: Groups = 25


STUDY = Study(
    Transfer,
    "Train on three tasks, and test each adapter on five.",
    "trained minus base",
    lambda changes: changes.query("control == 'concept'")[PRINTED],
)
