"""Settings, from a preset, a TOML file, flags or Python, checked before any work starts."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    model_validator,
)

from .console import said
from .data.text import read_toml
from .errors import TrialsError, unknown
from .storage import check_format

FORMAT = 1
PRESETS = Path(__file__).parent / "data" / "presets"
SIX_TASKS = ["detect", "localise", "odd-one-out", "semantic-odd-one-out", "closed-set", "open-set"]
SINGULAR = {"model": "models", "task": "tasks", "control": "controls", "layer": "layers",
            "strength": "strengths", "seed": "seeds", "trained_task": "trained_tasks"}  # fmt: skip
REPEATABLE = ("models", "tasks", "controls", "trained_tasks")
FILE_KEYS = ("concepts", "baseline", "sentences", "prompts", "vectors", "pairs", "adapter", "models", "model",
             "tasks", "task", "trained_tasks", "train_concepts", "train_sentences", "selection_concepts",
             "selection_sentences", "test_pairs")  # fmt: skip


def _listed(value: Any) -> list[Any]:
    """One value, `"a,b"`, or any sequence of them."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple | range):
        return [value]
    return [item for part in value for item in _listed(part)]


def _layer(value: Any) -> int | float:
    """A whole number counts blocks from 0. A decimal from 0.0 to 1.0 is a fraction of the depth."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = -1
    whole = isinstance(value, int) or (isinstance(value, str) and value.isdigit())
    if isinstance(value, bool) or not (0 <= number <= 1 or (number > 1 and number.is_integer())):
        raise ValueError("should be a block number from 0, or a fraction of depth from 0.0 to 1.0")
    return int(number) if whole or number > 1 else number


def _shard(value: str) -> str:
    match = re.fullmatch(r"(\d+)/(\d+)", value)
    if not match or int(match[1]) >= int(match[2]):
        raise ValueError("should be I/N, with I from 0 to N-1")
    return f"{int(match[1])}/{int(match[2])}"


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


T = TypeVar("T")
Many = Annotated[
    list[T],
    BeforeValidator(_listed),
    Field(min_length=1),
    AfterValidator(lambda items: [item for i, item in enumerate(items) if repr(item) not in map(repr, items[:i])]),
]
Word = Annotated[T, BeforeValidator(_lower)]
Source = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
Layer = Annotated[int | float, BeforeValidator(_layer)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Control = Word[
    Literal["concept", "angle-22.5", "angle-45", "geometry-22.5", "geometry-45", "random", "random-kl", "text"]
]


class Setup(BaseModel):
    """How the model runs, and what its vectors and trials are made from. Every command takes these."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    command: ClassVar[str]

    revision: str | None = None
    adapter: Source | None = None
    trust_remote_code: bool = False
    dtype: Word[Literal["float32", "bfloat16", "float16"]] | None = None
    device: Word[str] | None = None
    batch_tokens: Count | None = None
    plain: bool = False
    remote: bool = False
    max_jobs: Annotated[int, Field(ge=1, le=16)] = 2
    job_trials: Count = 500
    job_timeout: Annotated[FiniteFloat, Field(gt=0)] = 3600
    shard: Annotated[str, AfterValidator(_shard)] = "0/1"

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    concepts: Source | None = None
    baseline: Source = "builtin:study"
    sentences: Source = "builtin:test"
    prompts: Source | None = None
    recipe: Word[Literal["six-task", "last-token", "word"]] = "six-task"
    vectors: Source | None = None
    vector_layers: Word[Literal["inputs", "outputs"]] | None = None
    pairs: Source | None = None
    dose: Word[Literal["raw", "norm", "kl"]] = "raw"
    temperature: Annotated[FiniteFloat, Field(ge=0)] = 0
    max_new_tokens: Annotated[int, Field(ge=1, le=4096)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.vectors and self.pairs:
            raise ValueError("give `vectors` or `pairs`, not both")
        if self.remote and (self.dtype or self.device):
            raise ValueError("NDIF chooses the dtype and device, so leave both out of a remote run")
        return self

    def sweep(self, **grid: Any) -> "Sweep":
        """A sweep with these shared settings."""
        return _checked(Sweep, {key: getattr(self, key) for key in Setup.model_fields} | grid)


class Sweep(Setup):
    command = "run"

    models: Many[Source]
    tasks: Many[Any] = SIX_TASKS
    layers: Many[Layer] = [0.1, 0.3, 0.5, 0.7, 0.9]
    strengths: Many[FiniteFloat] = [1, 2, 4, 8]
    controls: Many[Control] = ["concept"]
    groups: Count = 25

    @model_validator(mode="after")
    def _reachable_kl(self) -> Self:
        if self.dose == "kl" and min(self.strengths) < 0:
            raise ValueError("under the kl dose a strength is a KL in nats, so it cannot be negative")
        return self


class Check(Setup):
    command = "check"

    model: Source
    layers: Many[Layer] = [0.0, 0.25, 0.5, 0.75, 1.0]


class Calibration(Setup):
    command = "calibrate"

    model: Source
    layers: Many[Layer] = [0.1, 0.3, 0.5, 0.7, 0.9]
    strengths: Many[FiniteFloat] = []  # by default, a doubling series that suits the dose
    sample: Count = 8


class Protocol(Setup):
    command = "protocol"

    model: Source
    recipe: Word[Literal["six-task", "last-token", "word"]] = "last-token"
    dose: Word[Literal["raw", "norm", "kl"]] = "norm"
    layers: Many[Layer] = [0.125, 0.25, 0.375, 0.5, 0.64, 0.77]
    strengths: Many[FiniteFloat] = [0.2, 0.4, 0.8]
    controls: Many[Word[Literal["concept", "random", "random-kl"]]] = ["concept", "random", "random-kl"]
    wordings: Count = 3
    groups: Count = 30
    salience_groups: Count = 30
    free_text_groups: Count = 10
    probe_groups: Count = 100


class Training(Setup):
    """The defaults are the six-task study's, where it gives them."""

    model: Source
    layer: Layer = 0.1
    strength: FiniteFloat = 6
    train_concepts: Source = "builtin:train"
    train_sentences: Source = "builtin:train"
    selection_concepts: Source = "builtin:selection"
    selection_sentences: Source = "builtin:selection"
    epochs: Count = 3
    examples: Count = 1000
    groups_per_batch: Count = 1
    accumulate: Count = 1
    learning_rate: Annotated[FiniteFloat, Field(gt=0)] = 2e-4
    rank: Count = 16
    alpha: Count = 32
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.05
    validations_per_epoch: Count = 1
    selection_groups: Count = 20

    @model_validator(mode="after")
    def _trainable(self) -> Self:
        if self.remote:
            raise ValueError(
                "training cannot run remotely: in NDIF's sandbox gradients do not reach the adapter, so it "
                "would learn nothing. Train locally, then evaluate with `run --adapter DIR --remote`"
            )
        if self.adapter or self.vectors or self.pairs or self.shard != "0/1":
            raise ValueError("training takes no adapter, vectors, pairs or shard")
        return self

    def at_setting(self, **grid: Any) -> Sweep:
        """A sweep at the one layer and strength that training and testing share."""
        return self.sweep(models=[self.model], layers=[self.layer], strengths=[self.strength], **grid)


class Train(Training):
    command = "train"

    task: Any
    seeds: Many[Annotated[int, Field(ge=0, lt=2**63)]] = []  # by default, just `seed`


class Transfer(Training):
    command = "transfer"

    trained_tasks: Many[Any] = ["localise", "open-set", "semantic-odd-one-out"]
    tasks: Many[Any] = SIX_TASKS[1:]
    groups: Count = 25


class Detector(Training):
    command = "detector"

    dose: Word[Literal["raw", "norm", "kl"]] = "norm"  # so that every kind of direction has one size
    strength: FiniteFloat = 1
    test_pairs: Source = "builtin:moods"
    groups: Count = 100


S = TypeVar("S", bound=Setup)


def settle(kind: type[S], file: str | Path | None, settings: dict[str, Any]) -> S:
    """Settings override the file, which overrides its preset. None means "not given"."""
    said.clear()
    given = _normalised(kind, {key: value for key, value in settings.items() if value is not None})
    merged = (_read_file(kind, Path(file).expanduser()) if file else {}) | given
    if preset := merged.pop("preset", None):
        presets = {path.stem: path for path in sorted((PRESETS / kind.command).glob("*.toml"))}
        if not isinstance(preset, str) or _lower(preset) not in presets:
            raise unknown(f"{kind.command} preset", preset, presets or ["none"])
        merged = _read_file(kind, presets[_lower(preset)]) | merged
    return _checked(kind, merged)


def _checked(kind: type[S], settings: dict[str, Any]) -> S:
    try:
        return kind(**settings)
    except ValidationError as error:
        raise _explained(kind, error.errors()) from None


COMMANDS: dict[str, type[Setup]] = {
    kind.command: kind for kind in (Sweep, Check, Calibration, Protocol, Train, Transfer, Detector)
}


def flag(setting: str) -> str:
    """Settings that hold names take one per flag, so their flags are singular."""
    singular = setting.removesuffix("s") if setting in REPEATABLE else setting
    return "--" + singular.replace("_", "-")


def _normalised(kind: type[Setup], settings: dict[str, Any]) -> dict[str, Any]:
    """`Max-Jobs` is `max_jobs`, and `model` stands for `models`."""
    named: dict[str, Any] = {}
    for key, value in settings.items():
        name = key.strip().lower().replace("-", "_")
        if name not in kind.model_fields and SINGULAR.get(name) in kind.model_fields:
            name = SINGULAR[name]
        if name in named:
            raise TrialsError(f"The setting {name!r} is given twice.")
        named[name] = value
    return named


def _read_file(kind: type[Setup], path: Path) -> dict[str, Any]:
    settings = _normalised(kind, read_toml(path))
    check_format(settings.pop("format", FORMAT), FORMAT, path)

    def beside(key: str, value: Any) -> Any:
        """A path or a glob in a config file is relative to that file. A name, such as a task's, is left alone."""
        if isinstance(value, list):
            return [beside(key, item) for item in value]
        if not isinstance(value, str) or value.startswith(("builtin:", "~")):
            return value
        if "task" in key:
            return str(path.parent / value) if ".py" in value else value
        is_name = "model" in key and not (path.parent / value / "config.json").exists()
        return value if is_name else str(path.parent / value)

    return {key: beside(key, value) if key in FILE_KEYS else value for key, value in settings.items()}


def _explained(kind: type[Setup], problems: list[Any]) -> TrialsError:
    # A misspelt key also makes a required one look missing; the misspelling is the cause.
    problem = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not problem["loc"]:
        return TrialsError(f"{message[0].upper()}{message[1:]}.")
    key = problem["loc"][0]
    if problem["type"] == "extra_forbidden":
        return unknown("setting", key, sorted(kind.model_fields))
    if problem["type"] == "missing":
        return TrialsError(f"No {key} given. Pass {flag(key)}, or set it in the config file.")
    return TrialsError(f"Bad {key} {problem['input']!r}: {message}.")
