"""Running the study."""

from pathlib import Path
from random import Random

import numpy as np
import pandas as pd

from ...engine.engine import Engine
from ...engine.shipped.scoring import score_rows
from ...engine.tokens import answers, encode
from ...interventions.doses import FROM_THE_USERS_TURN, Direction, Dose, Doser, calibration_rows, kl_row, tensors
from ...interventions.extraction import Vectors
from ...interventions.health import health
from ...spans import span
from ...storage import digest
from ...sweep.folders import experiment
from ...sweep.inputs import Inputs, concept_vectors, open_engine, read_inputs
from ...trial import Trial
from . import Calibration

DEFAULT_STRENGTHS = {
    "raw": [0.5, 1, 2, 4, 8, 16, 32],
    "norm": [0.05, 0.1, 0.2, 0.4, 0.8, 1.6],
    "kl": [0.01, 0.03, 0.1, 0.3, 1, 3],
}
NO_EFFECT_KL, INCOHERENT_KL = 0.02, 2.0
OWN_WORD_STRENGTH = 0.4  # of the typical norm


def run(config: Calibration, out: Path) -> pd.DataFrame:
    engine = open_engine(config.model, config, out)
    layers = engine.subject.layers(config.layers)
    inputs = read_inputs(config, engine, layers)
    with experiment(config, out) as folder:
        folder.begin(f"calibration of {engine.subject.name}", digest(layers, config.strengths))
        vectors = concept_vectors(engine, inputs, layers)
        doses, stream = dose_table(engine, config, inputs, vectors), engine.survey.stream
        sound = health(vectors, stream["norms"], stream["sinks"].numpy())
        sound["own_word_rise"] = own_word_rises(engine, inputs, vectors)
        tables = {"doses": doses, "vector_health": sound.assign(raises_own_word=sound.own_word_rise > 0)}
        with folder.editing() as manifest:
            kept = {name: table.to_dict("list") for name, table in tables.items()}
            manifest.setdefault("calibration", {})[engine.subject.name] = kept
        folder.finish(f"calibration of {engine.subject.name}")
    return doses


def dose_table(engine: Engine, config: Calibration, inputs: Inputs, vectors: Vectors) -> pd.DataFrame:
    """Medians over a sample of concepts, injected from the user's turn on in each calibration prompt."""
    bank = list(inputs.materials.bank)
    sample = Random(config.seed).sample(bank, min(config.sample, len(bank)))
    doses = [
        Dose(layer, strength, direction, direction)
        for layer, named in vectors.items()
        for direction in (Direction.of(named[concept]) for concept in sample)
        for strength in config.strengths or DEFAULT_STRENGTHS[config.dose]
    ]
    scales = Doser(engine, config.dose).scales(doses)
    asked = [
        (dose, row)
        for dose in doses
        for row in calibration_rows(engine, dose.layer, dose.direction, scales[dose].value)
    ]
    options = {"directions": tensors(dose.direction for dose in doses), "adapter": inputs.adapter}
    results = engine.gather(score_rows, [row for _, row in asked], "doses", **options)
    norms = engine.survey.stream["norms"]
    measured = pd.DataFrame(
        {
            "layer": dose.layer,
            "strength": dose.strength,
            "direction": dose.direction.key,
            "typical_norm": norms[dose.layer],
            "norm_ratio": abs(scales[dose].value) * float(np.linalg.norm(dose.direction.vector)) / norms[dose.layer],
            "kl": result["kl"] if result["finite"] else np.inf,
        }
        for (dose, _), result in zip(asked, results, strict=True)
    )
    table = measured.groupby(["layer", "strength", "direction"]).mean().groupby(["layer", "strength"]).median()
    regime = np.select([table.kl < NO_EFFECT_KL, table.kl <= INCOHERENT_KL], ["no effect", "usable"], "incoherent")
    return table.assign(
        dose=config.dose, regime=regime, no_effect_kl=NO_EFFECT_KL, incoherent_kl=INCOHERENT_KL
    ).reset_index()


def own_word_rises(engine: Engine, inputs: Inputs, vectors: Vectors) -> list[float]:
    """The rise in each concept's own log-probability under the neutral naming prompt, in `health`'s order."""
    wording = inputs.materials.prompts["naming"]
    prompt = encode(
        engine.subject, Trial(span("text", wording["neutral"].format()), prefill=wording["prefill"].format())
    )
    asked = {}
    for concept in inputs.materials.bank:
        found = answers(engine.subject, prompt, Trial("", choices={concept: [f" {concept}"]}))
        asked[concept] = {"stems": found.stems, "picks": found.picks}
    directions = {
        (layer, concept): Direction.of(vector) for layer, named in vectors.items() for concept, vector in named.items()
    }
    doses = {key: Dose(key[0], OWN_WORD_STRENGTH, direction, direction) for key, direction in directions.items()}
    scales, positions = Doser(engine, "norm").scales(doses.values()), prompt.positions(FROM_THE_USERS_TURN)
    rows = [kl_row(prompt, next(iter(vectors))) | question for question in asked.values()]
    rows += [
        kl_row(prompt, layer, [(positions, dose.direction.key, scales[dose].value, False)]) | asked[concept]
        for (layer, concept), dose in doses.items()
    ]
    results = engine.gather(
        score_rows, rows, "own words", directions=tensors(directions.values()), adapter=inputs.adapter
    )
    logprobs = [sum(result["picks"]) for result in results]
    clean = dict(zip(asked, logprobs, strict=False))
    return [logprob - clean[concept] for (_, concept), logprob in zip(doses, logprobs[len(asked) :], strict=True)]
