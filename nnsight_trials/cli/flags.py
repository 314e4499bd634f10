"""A flag for each setting. Values pass through as typed, so flags, files and Python share one validation."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..config import REPEATABLE, Setup, flag

PANELS = {
    "What to run": {
        "preset": "Start from a built-in set of settings.",
        "model": "A Hub id or a model folder.",
        "models": "A Hub id or a model folder. Repeatable.",
        "task": "A task's name, or a .py file.",
        "tasks": "A task's name, or a .py file. Repeatable.",
        "trained_tasks": "A task to train on. Repeatable.",
        "controls": "concept, angle-22.5, angle-45, geometry-22.5, geometry-45, random, random-kl or text. Repeatable.",
        "layers": "Blocks from 0, as 3,9,15, or fractions of depth, as 0.25,0.5.",
        "layer": "A block from 0, or a fraction of depth.",
        "strengths": "Such as 1,2,4.",
        "strength": "In the dose's units.",
        "dose": "raw, norm or kl.",
        "groups": "Groups of trials per task.",
        "seed": "Seeds the stimuli and the random controls.",
        "adapter": "A LoRA adapter's folder.",
        "sample": "How many concepts to calibrate on.",
        "wordings": "How many paraphrases of each question.",
        "salience_groups": "Groups for check 4.",
        "free_text_groups": "Groups of free text.",
        "probe_groups": "Groups for the external probe.",
        "temperature": "0 is greedy. Sampling is seeded.",
        "max_new_tokens": "Overrides each task's reply length.",
    },
    "Training": {
        "seeds": "Train once per seed, as 0,1,2.",
        "epochs": "Passes over the examples.",
        "examples": "Trials per epoch.",
        "groups_per_batch": "Whole groups per forward pass.",
        "accumulate": "Batches per optimiser step.",
        "learning_rate": "For AdamW.",
        "rank": "LoRA rank.",
        "alpha": "LoRA alpha.",
        "dropout": "LoRA dropout.",
        "validations_per_epoch": "How often a checkpoint is scored.",
        "selection_groups": "Held-out groups that score a checkpoint.",
        "train_concepts": "A concept file.",
        "train_sentences": "A sentence file.",
        "selection_concepts": "A concept file.",
        "selection_sentences": "A sentence file.",
        "test_pairs": "Contrast pairs, for directions of an unseen kind.",
    },
    "Materials": {
        "concepts": "A .txt, .csv, .tsv or .json file.",
        "baseline": "Baseline words, in the same formats.",
        "sentences": "One sentence per line.",
        "prompts": "A TOML file that overrides built-in prompts.",
        "recipe": "six-task, last-token or word.",
        "vectors": "Your own vectors: a file, a folder or a glob.",
        "vector_layers": "Whether that file's layers count block inputs or outputs.",
        "pairs": "A table of contrast pairs to build vectors from.",
    },
    "Where it runs": {
        "revision": "The model's branch or commit.",
        "trust_remote_code": "Let the model's repository run its own code.",
        "dtype": "float32, bfloat16 or float16.",
        "device": "cpu, cuda, mps, or auto for several GPUs.",
        "batch_tokens": "Tokens per forward pass.",
        "plain": "Use one full pass per trial instead of the fast path.",
        "remote": "Run on NDIF.",
        "max_jobs": "NDIF jobs in flight.",
        "job_trials": "Trials per job.",
        "job_timeout": "Seconds to wait for one NDIF job.",
        "shard": "Run part I of N, as I/N, with I from 0.",
    },
}


def with_settings(kind: type[Setup]) -> Callable[[Any], Any]:
    """Show typer a flag for each of `kind`'s settings, in place of the command's `**settings`."""

    def decorate(command: Any) -> Any:
        own = list(inspect.signature(command).parameters.values())[:-1]
        added = [
            parameter(kind, name, text, panel)
            for panel, helps in PANELS.items()
            for name, text in helps.items()
            if name in kind.model_fields or name == "preset"
        ]
        command.__signature__ = inspect.Signature([*own, *added])
        command.__annotations__ = {one.name: one.annotation for one in (*own, *added)}
        return command

    return decorate


def parameter(kind: type[Setup], name: str, text: str, panel: str) -> inspect.Parameter:
    field = kind.model_fields.get(name)
    default = None if field is None or field.is_required() else field.default
    shown = ",".join(map(str, default)) if isinstance(default, list) else str(default)
    option = typer.Option(flag(name), help=text, rich_help_panel=panel, show_default=bool(default) and shown)
    value: Any = bool if isinstance(default, bool) else list[str] if name in REPEATABLE else str
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value | None, option]
    )
