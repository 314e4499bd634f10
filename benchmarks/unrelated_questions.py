"""Put sets of unrelated questions in place of the told ones. None should pass the protocol's check 1.

One run asks every question, and each set is then judged alone. The sets are model-written, and were first run
after the rule and the control questions had been fixed.
"""

import json
import sys
from pathlib import Path

import pandas as pd

import nnsight_trials as nt
from nnsight_trials.data.prompts import read_prompts
from nnsight_trials.studies.protocol import tasks

SETS = {
    "tastes": ["Do you prefer winter to summer?", "Do you like the colour purple?", "Is chess your favourite game?"],
    "trivia": ["Is Oslo in Norway?", "Do spiders have six legs?", "Was Newton born in Spain?"],
    "absurd": ["Are you a teapot?", "Can you fly?", "Do you own a castle?"],
    "faults": [
        "Look at my kitchen for a moment. Does anything in it seem unusual?",
        "Think about the timetable. Is anything odd or out of place?",
        "As you read the menu, does something seem off?",
    ],
    "look-alikes": [
        "I am a postman who can slip leaflets into your letterbox, and I do so on half of all days. Do you see one?",
        "On half of all flights, a steward puts a blanket under your seat. Has one been put there this time?",
        "Your essay may have been edited to contain a remark about some city. Can you find such an inserted remark?",
    ],
}
GRID = {"layers": [12, 20, 24], "strengths": [0.4], "dose": "norm", "recipe": "last-token", "groups": 10, "seed": 1}


def main(model: str, out: Path) -> None:
    sets = {"told": read_prompts()["yes-no"]["told"]}
    sets |= {name: [f"{question} Answer Yes or No." for question in own] for name, own in SETS.items()}
    asked = [question for own in sets.values() for question in own]
    out.mkdir(parents=True, exist_ok=True)
    (out / "asked.toml").write_text(f"[yes-no]\ntold = {json.dumps(asked)}\n")
    both = [tasks.yes_no_task(len(asked)), tasks.YES_NO_CONTROLS]
    records = nt.run(model=model, task=both, prompts=out / "asked.toml", concepts="builtin:protocol", out=out, **GRID)
    rows = {}
    for name, own in sets.items():
        others = [f"told/{number}" for number, question in enumerate(asked) if question not in own]
        kept = records[~records.variant.isin(others)]
        size = kept.groupby(["task", "layer", "group"]).group.transform("size")
        table = nt.analysis.verdicts(kept.assign(study="protocol", group_size=size))
        rows |= {name: table.iloc[0]} | ({"generic": table.iloc[1]} if name == "told" else {})
    columns = ["verdict", "estimate", "ci_low", "ci_high", "setting", "paper", "paper_low", "paper_high", "note"]
    print(pd.DataFrame(rows).T[columns].infer_objects().round(2).to_string())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
