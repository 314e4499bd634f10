"""Everything that a sweep's settings point at, read and checked before any weights load."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data.banks import concepts_of, pairs_of, sample_of, sentences_of, warn_of_bank_words
from ..data.materials import Materials
from ..data.prompts import Prompts, read_prompts
from ..data.text import read_toml
from ..engine.adapters import Adapter, find_adapter
from ..engine.engine import Engine
from ..errors import TrialsError
from ..interventions.extraction import Contrast, Vectors, by_pairs, by_recipe, extract
from ..interventions.health import health, refuse_degenerate, warn_of_health
from ..interventions.vector_files import read_vectors, vectors_identity
from ..settings import Setup
from ..storage import digest


@dataclass(frozen=True)
class Inputs:
    materials: Materials
    recipe: str
    contrast: Contrast  # how to extract the vectors, unless they are `imported`
    imported: Vectors
    adapter: Adapter | None
    identity: dict[str, Any]  # whatever changes an outcome, besides the model, adapter, seed and grid


def prompts_of(setup: Setup) -> Prompts:
    return read_prompts(Path(setup.prompts).expanduser() if setup.prompts else None)


def open_engine(model: str, setup: Setup, folder: Path | None = None) -> Engine:
    calibration = [text.format() for text in prompts_of(setup)["calibration"]["prompts"]]
    return Engine(model, setup, calibration, folder and folder / "jobs")


def read_inputs(setup: Setup, engine: Engine, layers: list[int]) -> Inputs:
    prompts, subject = prompts_of(setup), engine.subject
    imported = read_vectors(setup.vectors, setup.vector_layers, subject, layers) if setup.vectors is not None else {}
    refuse_degenerate(imported)
    pairs = pairs_of(setup.pairs) if setup.pairs is not None else {}
    supplied = list(imported[layers[0]] if imported else pairs)
    if supplied and setup.concepts is None:
        bank = dict.fromkeys(sorted(supplied), "")
    else:
        bank = concepts_of("builtin:test" if setup.concepts is None else setup.concepts)
    if supplied and (missing := sorted(set(bank) - set(supplied))):
        raise TrialsError(
            f"The {'vectors' if imported else 'pairs'} hold nothing for the concepts {sample_of(missing)}."
        )
    sentences = sentences_of(setup.sentences)
    warn_of_bank_words(sentences, bank)

    recipe = "file" if imported else "pairs" if pairs else setup.recipe
    baseline = list(concepts_of(setup.baseline, "baseline")) if recipe == "six-task" else []
    if pairs:
        contrast = by_pairs({concept: pairs[concept] for concept in bank})
    else:
        contrast = {} if imported else by_recipe(recipe, prompts["vectors"]["templates"], list(bank), baseline)
    identity = {
        "recipe": recipe,
        "dose": setup.dose,
        "concept bank": digest(list(bank.items())),
        "baseline": digest(baseline),
        "set of sentences": digest(sentences),
        "set of prompts": digest(read_toml(Path(setup.prompts).expanduser()) if setup.prompts else {}),
        "set of vectors": digest(pairs, vectors_identity(setup.vectors, setup.vector_layers) if imported else []),
        "temperature": float(setup.temperature),
        "max_new_tokens": setup.max_new_tokens,
    }
    adapter = find_adapter(setup.adapter, subject, setup.any_base) if setup.adapter else None
    return Inputs(Materials(bank, sentences, prompts), recipe, contrast, imported, adapter, identity)


def concept_vectors(engine: Engine, inputs: Inputs, layers: list[int]) -> Vectors:
    engine.prepare(layers)
    found = inputs.imported or extract(engine, inputs.contrast, layers)
    vectors = {layer: {concept: found[layer][concept] for concept in inputs.materials.bank} for layer in layers}
    refuse_degenerate(vectors)
    warn_of_health(health(vectors, engine.survey.stream["norms"], engine.survey.stream["sinks"].numpy()))
    return vectors
