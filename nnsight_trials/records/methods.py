"""A methods paragraph, written from manifests."""

from typing import Any

RECIPES = {
    "six-task": "the mean activation at the final period of each template, minus that of the baseline words",
    "last-token": "the activation at the last prompt token, minus its mean over the bank",
    "word": "the activation at the concept's last token, minus its mean over the bank",
    "pairs": "the mean difference between contrast pairs at their last token",
    "file": "read from the researcher's own files",
}
DOSES = {
    "raw": "multiplied by the strength",
    "norm": "scaled to the strength times the layer's median token norm",
    "kl": "scaled for a next-token KL, on calibration prompts, as near as possible to the strength in nats",
}
PROTOCOL = (
    "In the protocol's checks 1 to 3, every token from the user's turn on was injected. A check passed if its "
    "interval, over all settings, lay above its margin."
)
BEST_CELLS = (
    "A grid's best cell is also scored by five-fold cross-fitting, and tested by a max-statistic permutation "
    "within groups, or a Bonferroni-corrected binomial test where groups cannot be permuted."
)


def methods(runs: list[dict[str, Any]]) -> str:
    sweeps = [sweep for run in runs for sweep in run["sweeps"].values()]
    models = listed(
        f"{name} (revision {facts['revision'][:10]}, {facts['dtype']}, {' and '.join(facts['backends'])})"
        for run in runs
        for name, facts in run["models"].items()
    )
    if not sweeps:
        return "No trials are stored."
    tasks = listed(f"{task} (n = {held['groups']})" for sweep in sweeps for task, held in sweep["tasks"].items())
    temperatures = {sweep["temperature"] for sweep in sweeps}
    decoding = listed(
        f"sampled at temperature {value:g}" if value else "decoded greedily" for value in sorted(temperatures)
    )
    sentences = [
        f"We ran nnsight-trials {listed(run['packages']['nnsight-trials'] for run in runs)} on {models}.",
        "Vectors were added to the output of one block, counted from 0, on the tokens that each task targets.",
        *(
            f"On {sweep['model']}, the layers were {listed(map(str, sweep['layers']))}, the strengths "
            f"{listed(f'{value:g}' for value in sweep['strengths'])}, and the conditions {listed(sweep['controls'])}."
            for sweep in sweeps
        ),
        f"A concept's vector was {'; or '.join(dict.fromkeys(RECIPES[sweep['recipe']] for sweep in sweeps))}.",
        f"It was {'; or '.join(dict.fromkeys(DOSES[sweep['dose']] for sweep in sweeps))}.",
        f"The tasks, with n groups each, were {tasks}, with seed {listed(str(sweep['seed']) for sweep in sweeps)}.",
        f"A choice's probability was summed over its spellings, and free replies were {decoding}.",
        "Intervals are 95% t-intervals with the group as the sample, or exact bounds where all groups agree.",
        "Differences are paired by group.",
    ]
    commands = {given["command"] for run in runs for given in run["commands"]}
    sentences += [PROTOCOL] * ("protocol" in commands) + [BEST_CELLS] * bool(commands - {"protocol", "calibrate"})
    sentences += [
        f"The adapter {held['name']} is a rank-{held['rank']} LoRA trained on {held['task']} at layer "
        f"{held['layer']} and strength {held['strength']:g} ({held['epochs']} × {held['examples']} examples, "
        f"learning rate {held['learning_rate']:g})."
        for run in runs
        for held in run.get("training", {}).values()
    ]
    return " ".join(dict.fromkeys(sentences))


def listed(items: Any) -> str:
    *others, last = list(dict.fromkeys(items)) or [""]
    return f"{', '.join(others)} and {last}" if others else last
