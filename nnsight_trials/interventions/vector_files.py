"""Researchers' own vector files. Nothing here unpickles anything but tensors and plain containers."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from ..console import warn
from ..data.banks import MAX_ITEMS
from ..engine.subject import Subject
from ..errors import TrialsError, brief
from ..storage import check_format, digest
from .extraction import FORMAT, Vectors

SUFFIXES = (".safetensors", ".npy", ".pt", ".pth", ".gguf")
MAX_BYTES = 4 * 10**9
LAYER = re.compile(r"(?:layers?[._ -]?)?(\d+)", re.IGNORECASE)
LAYERED_NAME = re.compile(rf"{LAYER.pattern}[/.](.+)", re.IGNORECASE)


class Entry(NamedTuple):
    concept: str
    layer: int | None  # as the file counts; None serves every layer
    values: Any


def read_vectors(source: str, counting: str | None, subject: Subject, layers: list[int]) -> Vectors:
    """`source` is a file, a folder or a glob. `counting` says whether its layers are block inputs or outputs."""
    found: dict[tuple[str, int | None], np.ndarray] = {}
    for path in vector_paths(source):
        entries, metadata = _read(path)
        _check_model(path, metadata.get("model"), subject)
        if counting and metadata.get("layers", counting) != counting:
            raise TrialsError(f"{path} says that its layers are block {metadata['layers']}, not {counting}.")
        for entry in entries:
            for layer, vector in _by_block(path, entry, counting or metadata.get("layers"), subject):
                if (entry.concept, layer) in found:
                    raise TrialsError(
                        f"{source} has two vectors for {entry.concept!r} at one layer. Pick one kind with a "
                        "pattern, such as 'folder/*_avg.pt'."
                    )
                found[entry.concept, layer] = vector
    concepts = list(dict.fromkeys(concept for concept, _ in found))
    if not 0 < len(concepts) <= MAX_ITEMS:
        raise TrialsError(f"{source} holds {len(concepts):,} concepts. It needs from 1 to {MAX_ITEMS:,}.")
    return {layer: {concept: _pick(source, found, concept, layer) for concept in concepts} for layer in layers}


def vector_paths(source: str) -> list[Path]:
    given = Path(source).expanduser()
    if given.is_file() and given.suffix.lower() not in SUFFIXES:
        raise TrialsError(f"{given} is not a vector file. Choose from: {', '.join(SUFFIXES)}.")
    pattern = Path(glob.escape(str(given))) / "*" if given.is_dir() else given
    matches = [given] if given.is_file() else map(Path, glob.glob(str(pattern)))  # noqa: PTH207
    paths = sorted(path for path in matches if path.suffix.lower() in SUFFIXES and not path.name.startswith("."))
    if not paths:
        raise TrialsError(f"There are no vector files at {source}.")
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        raise TrialsError(f"{source} is over the limit of {MAX_BYTES // 10**9} GB for vectors.")
    return paths


def _read(path: Path) -> tuple[list[Entry], dict[str, Any]]:
    try:
        data, metadata = _load(path)
    except TrialsError:
        raise
    except Exception as error:
        pickled = "eights only" in str(error) or "allow_pickle" in str(error)
        reason = "it is not plain tensors, and other objects could run code" if pickled else brief(error)
        raise TrialsError(f"Cannot read {path}: {reason}.") from None
    if isinstance(data, dict) and "vector" in data and ("concept_name" in data or "layer" in data):
        layer = data.get("layer")
        if layer is not None and not str(layer).isdigit():
            raise TrialsError(f"{path} gives its layer as {layer!r}, which is not a block number.")
        entry = Entry(str(data.get("concept_name", path.stem)), layer if layer is None else int(layer), data["vector"])
        return [entry], {"model": data.get("model_name")}
    return list(_entries(path, data)), metadata


def _load(path: Path) -> tuple[Any, dict[str, Any]]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return np.load(path, allow_pickle=False), {}
    if suffix == ".gguf":
        from gguf import GGUFReader

        stored = GGUFReader(path).tensors
        return {path.stem: {t.name.removeprefix("direction."): np.array(t.data) for t in stored}}, {}
    if suffix == ".safetensors":
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if metadata.get("format", "").isdigit():
            check_format(int(metadata["format"]), FORMAT, path)
        return load_file(path), metadata if metadata.get("layers") in ("inputs", "outputs") else {}
    return torch.load(path, map_location="cpu", weights_only=True), {}


def _entries(path: Path, data: Any) -> Iterator[Entry]:
    if not isinstance(data, dict):
        yield Entry(path.stem, None, data)
        return
    # A concept can be called 1984, so keys are layers only if all of them look so.
    layered = all(LAYER.fullmatch(str(key)) and _number(key) < 1000 for key in data)
    flattened = all(LAYERED_NAME.fullmatch(str(key)) for key in data)
    for key, value in data.items():
        if isinstance(value, dict) and layered:
            yield from (Entry(str(concept), _number(key), values) for concept, values in value.items())
        elif isinstance(value, dict):
            if not all(LAYER.fullmatch(str(layer)) for layer in value):
                raise TrialsError(f"{path}: the keys under {key!r} should be layer numbers.")
            yield from (Entry(str(key), _number(layer), values) for layer, values in value.items())
        elif flattened and (match := LAYERED_NAME.fullmatch(key)):
            yield Entry(match[2], int(match[1]), value)
        else:
            yield Entry(path.stem, _number(key), value) if layered else Entry(str(key), None, value)


def _number(key: object) -> int:
    return int(re.sub(r"\D", "", str(key)))


def _by_block(path: Path, entry: Entry, counting: str | None, subject: Subject) -> list[tuple[int | None, Any]]:
    name = f"{path}: the vector {entry.concept!r}"
    try:
        values = torch.as_tensor(entry.values).detach().float().squeeze().numpy()
    except (TypeError, ValueError, RuntimeError):
        raise TrialsError(f"{name} is not an array of numbers.") from None
    if values.shape[-1:] != (subject.width,):
        raise TrialsError(f"{name} has shape {list(values.shape)}, and {subject.name} has width {subject.width}.")
    if values.ndim == 1 and entry.layer is None:
        return [(None, values)]
    if not counting:
        raise TrialsError(
            f"{path} does not say whether its layers count block inputs or outputs. Pass --vector-layers "
            "inputs (as hidden_states and resid_pre do) or --vector-layers outputs."
        )
    shift = counting == "inputs"
    if values.ndim == 1 and entry.layer is not None:
        return [(entry.layer - shift, values)]
    if values.ndim > 2 or entry.layer is not None or len(values) not in (subject.depth, subject.depth + shift):
        raise TrialsError(
            f"{name} has shape {list(values.shape)}. Give one vector, or one per block ({subject.depth})."
        )
    # The last of depth + 1 hidden states is normalised, so it is not the last block's output.
    return [(layer - shift, row) for layer, row in enumerate(values[: subject.depth])]


def _pick(source: str, found: dict[tuple[str, int | None], np.ndarray], concept: str, layer: int) -> np.ndarray:
    vector = found.get((concept, layer), found.get((concept, None)))
    if vector is None:
        held = sorted(number for name, number in found if name == concept and number is not None and number >= 0)
        raise TrialsError(f"{source} has no vector for {concept!r} at layer {layer}. As block outputs, it has {held}.")
    return np.ascontiguousarray(vector)


def _check_model(path: Path, model: object, subject: Subject) -> None:
    if model and Path(str(model)).name.lower() != Path(subject.name).name.lower():
        warn(f"{path} was made from {model}, not {subject.name}.")


def vectors_identity(source: Any, counting: str | None) -> list[Any]:
    """By content, and whole, so that asking for more layers is no change."""
    return [counting, *(digest(path.read_bytes()) for path in vector_paths(source))]
