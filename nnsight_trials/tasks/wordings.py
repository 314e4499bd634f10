"""Other ways to put the same questions, so that a finding can be shown not to hang on one prompt."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..data.banks import FILES
from ..data.prompts import Prompts, overridden
from ..data.text import read_toml
from ..errors import TrialsError, unknown
from ..storage import digest
from ..trial import Trial

METHODS = {
    "original": "",
    "prefilled": "Under the wording prefilled, the options were labelled and the answer was begun for the model.",
    "explained": "Under the wording explained, a paragraph on how injection works came first.",
    "irrelevant": "Under the wording irrelevant, a paragraph on canal locks, as long as that of explained, came first.",
}


@dataclass(frozen=True)
class Wording:
    name: str
    prompts: Prompts
    method: str
    code: str = ""  # a hash of a user's own file

    def applied(self, trial: Trial) -> Trial:
        """The parts of a wording that need nothing from the task."""
        own = self.prompts["wording"]
        if own["preamble"]:
            trial = replace(trial, prompt=[f"{own['preamble'].format()}\n\n{trial.turns[0]}", *trial.turns[1:]])
        if own["answer"] and trial.choices and not trial.prefill:
            trial = replace(trial, prefill=own["answer"].format() + self._lead_in(trial))
        return trial

    def _lead_in(self, trial: Trial) -> str:
        """What comes between the answer's start and a choice: the label of the list that the prompt has, if any."""
        first = next(iter(trial.choices))
        for label in (self.prompts["wording"][kind] for kind in ("option", "sentence")):
            if any(label.format(number=first) in turn for turn in trial.turns):
                return f" {label.partition('{number}')[0]}".rstrip()
        return " #" if all(choice.isdigit() for choice in trial.choices) else ""


def find_wording(given: Any, prompts: Prompts) -> Wording:
    """A built-in's name, or a prompts file, which is known by its stem. It is laid over `prompts`."""
    if (name := str(given).strip().lower()) in METHODS:
        changes = {} if name == "original" else read_toml(FILES / "wordings" / f"{name}.toml")
        return Wording(name, overridden(prompts, changes, name), METHODS[name])
    path = Path(str(given)).expanduser()
    if not (path.suffix or path.is_file()):
        raise unknown("wording", given, [*METHODS, "or a prompts file"])
    if path.stem.lower() in METHODS:
        raise TrialsError(f"A wording is known by its file's stem, and {path.stem} is built in. Rename {path}.")
    changes = read_toml(path)
    method = f"The wording {path.stem} was our own (hash {digest(changes)[:8]})."
    return Wording(path.stem, overridden(prompts, changes, str(path)), method, digest(changes))
