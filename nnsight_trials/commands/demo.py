"""A small real run that ends in a report."""

from pathlib import Path

from ..settings import Sweep, settle
from ..sweep.execution import execute
from ..sweep.folders import experiment
from ..sweep.inputs import open_engine
from ..sweep.plan import Plan
from .report import report

GRID = {
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "layers": [4, 12, 20, 29],
    "dose": "norm",
    "strengths": [0.2, 0.4, 0.8],
}
SIX_TASKS = {"groups": 6, "controls": ["concept", "text"]}
LEAKAGE = {"task": "neutral-naming", "concepts": "builtin:protocol", "recipe": "word", "groups": 30}
HOW_TO_READ = """\
How to read it:
- Each heatmap is one task. Rows are strengths, columns are layers, and white is the score of a model that
  knows nothing. Grey cells are unreachable: an edit there cannot get to the answer.
- This model is too small for the six tasks, so expect them at or below chance. The `text` control writes the
  concept into the prompt instead; where the model fails even that, a null says nothing about introspection.
- `neutral-naming` shows that the injection works: asked for any word, the model tends to say the injected
  one. That is leakage, not self-report.
- Click a cell to see its trials."""


def demo(out: str | Path = "runs/demo") -> Path:
    """Run the six tasks and a positive control on a 135M model, and return the report's page."""
    path = Path(out).expanduser()
    six, leakage = (settle(Sweep, None, GRID | part) for part in (SIX_TASKS, LEAKAGE))
    engine = open_engine(six.models[0], six)
    plans = [Plan(six, engine, "six tasks"), Plan(leakage, engine, "positive control")]
    with experiment(six, path, "demo") as folder:
        execute(plans, folder)
    return report(path)
