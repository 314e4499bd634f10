"""Researchers' own vectors, from files or from memory, and a way to save them."""

import glob
import os
import re
from collections import Counter
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..checksums import write_tensors
from ..console import preamble, warn
from ..data.sources import descend, no_key, split_key
from ..data.text import MAX_ITEMS, sample_of
from ..engine.adapters import bare_name
from ..errors import TrialsError
from ..storage import check_format, digest
from .tensor_files import SUFFIXES, load_tensors, refuse_large
from .vector_layouts import SHAPES, Entry, entries_of, entry, named_by

if TYPE_CHECKING:
    from ..engine.subject import Subject
    from .extraction import Vectors

FORMAT = 2  # keys are `LAYER/concept` or `all/concept`; format 1 had only the first
MEMORY = "your vectors"


class Part(NamedTuple):
    """One file, or a dict in memory."""

    where: Any
    entries: list[Entry]
    counting: str | None
    model: Any = None
    by_bytes: bool = False  # whether format 1 identified it by its bytes


def read_vectors(source: Any, counting: str | None, subject: "Subject", layers: list[int]) -> "Vectors":
    """`source` is a file, a folder, a glob or a dict. `counting` says whether layers are block inputs or outputs."""
    name = source if _is_path(source) else MEMORY
    found: dict[str, dict[int | None, np.ndarray]] = {}
    for part in _parts(source, counting):
        if part.model and bare_name(str(part.model)) != bare_name(subject.name):
            warn(f"{name} was made from {part.model}, not {subject.name}.")
        for one in part.entries:
            _check_shape(part, one, subject)
            held = found.setdefault(str(one.concept), {})
            # The last of depth + 1 hidden states is normalised, so it is not the last block's output.
            for layer, vector in _by_block(part, one)[: subject.depth]:
                if layer in held:
                    raise TrialsError(
                        f"{name} has two vectors for {one.concept!r} at one layer. Pick one kind with a "
                        "pattern, such as 'folder/*_avg.pt'."
                    )
                held[layer] = vector
    if not 0 < len(found) <= MAX_ITEMS:
        raise TrialsError(f"{name} holds {len(found):,} concepts. It needs from 1 to {MAX_ITEMS:,}.")
    vectors = {layer: {concept: _pick(name, concept, found[concept], layer) for concept in found} for layer in layers}
    _announce(name, found)
    return vectors


def vectors_identity(source: Any, counting: str | None) -> list[Any]:
    """By content, and whole, so that asking for more layers is no change."""
    parts = _parts(source, counting)
    if all(part.by_bytes for part in parts):  # stored trial ids depend on this
        return [counting, *(digest(part.where.read_bytes()) for part in parts)]
    return sorted(
        digest(one.concept, layer, vector.tobytes())
        for part in parts
        for one in part.entries
        for layer, vector in _by_block(part, one)
    )


def save_vectors(vectors: Mapping[Any, Any], path: str | Path, layer: int | None = None) -> Path:
    """Save vectors as a `.safetensors` file that `vectors=` and `--vectors` read, and return its path.

    Args:
        vectors: `{concept: tensor}`, `{layer: {concept: tensor}}` or `{concept: {layer: tensor}}`.
        path: The file to write.
        layer: The block whose output `{concept: tensor}` belongs to. Without it, they serve every layer.
    """
    target, entries = Path(path).expanduser(), _in_memory(vectors)
    if target.suffix.lower() != ".safetensors":
        raise TrialsError(f"Vectors are saved as safetensors, so {target} should end in .safetensors.")
    if layer is not None:
        if isinstance(layer, bool) or not isinstance(layer, Integral) or layer < 0:
            raise TrialsError(f"Bad layer {layer!r}: should be a block number from 0.")
        if any(one.layer not in (None, layer) or one.values.ndim > 1 for one in entries):
            raise TrialsError("These vectors have layers of their own, so leave `layer` out.")
        entries = [one._replace(layer=layer) for one in entries]
    named = {f"{'all' if one.layer is None else one.layer}/{one.concept}": one.values for one in entries}
    widths = {values.shape[-1:] for values in named.values()}
    if len(named) < len(entries) or len(widths) != 1 or not all(values.ndim in (1, 2) for values in named.values()):
        raise TrialsError("Give at least one vector, all of one width, and one for each concept and layer.")
    write_tensors(target, named, {"format": str(FORMAT), "layers": "outputs"})
    return target


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _in_memory(vectors: Any) -> list[Entry]:
    if isinstance(vectors, Mapping):
        # With no file to name the concept, text keys over tensors are concepts, even "42" or "3.5".
        if all(isinstance(key, str) and not isinstance(value, Mapping) for key, value in vectors.items()):
            return [entry(MEMORY, concept, None, values) for concept, values in vectors.items()]
        entries = list(entries_of(MEMORY, vectors))
        if all(one.concept is not None and not re.fullmatch(r"-\d+|0\.\d+", one.concept) for one in entries):
            return entries
    raise TrialsError(f"Vectors in memory should be {SHAPES}, with layers as block numbers from 0.")


def _parts(source: Any, counting: str | None) -> list[Part]:
    if not _is_path(source):
        return [Part(MEMORY, _in_memory(source), counting or "outputs")]
    place, key = split_key(os.fspath(source), lambda text: Path(text).exists() or glob.glob(text))  # noqa: PTH207
    paths, nested = _paths(place)
    parts = [_read(path, key, counting) for path in paths]
    layers = {named_by(part.where)[1] for part in parts if any(map(_lacks_layer, part.entries))} - {None}
    several = nested or len(layers) > 1
    if layers and not (several or counting):
        warn(f"{source} names layer {layers.pop()}, but serves every layer. To tie it to one, pass --vector-layers.")
    return [
        _named(part, bool(several or counting))._replace(by_bytes=part.by_bytes and not several and not key)
        for part in parts
    ]


def _paths(source: str) -> tuple[list[Path], bool]:
    """The files, and whether they lie in the subfolders of a folder."""

    def matching(pattern: str) -> list[Path]:
        found = map(Path, glob.glob(pattern))  # noqa: PTH207
        return sorted(path for path in found if path.suffix.lower() in SUFFIXES and not path.name.startswith("."))

    given, literal = Path(source), glob.escape(source)
    if given.is_file() and given.suffix.lower() not in SUFFIXES:
        raise TrialsError(f"{given} is not a vector file. Choose from: {', '.join(SUFFIXES)}.")
    paths = matching(f"{literal}/*" if given.is_dir() else literal if given.is_file() else source)
    if nested := given.is_dir() and not paths:
        paths = matching(f"{literal}/*/*")
        if stray := [path for path in paths if named_by(path)[1] is None]:
            raise TrialsError(f"{stray[0]} names no layer, as layer_8/ocean.pt does. Give one folder, or a pattern.")
    if not paths:
        raise TrialsError(f"There are no vector files ({', '.join(SUFFIXES)}) at {source}.")
    if lost := [path for path in paths if not path.exists()]:
        raise TrialsError(f"{lost[0]} is a link to a file that is missing.")
    refuse_large(sum(path.stat().st_size for path in paths), source)
    return paths, nested


def _read(path: Path, key: str, counting: str | None) -> Part:
    content, metadata = load_tensors(path)
    version = int(metadata["format"]) if metadata.get("format", "").isdigit() else 1
    check_format(version, FORMAT, path)
    stated = metadata["layers"] if metadata.get("layers") in ("inputs", "outputs") else None
    if counting and stated and stated != counting:
        raise TrialsError(f"{path} says that its layers are block {stated}, not {counting}.")
    data, rest = descend(content, key)
    if rest:
        raise no_key(path, rest, data)
    model = metadata.get("model")
    if version > 1:
        if key or not all(re.match(r"(\d+|all)/", name) for name in data):
            raise TrialsError(f"{path} is read whole, with keys such as 8/ocean. Choose among them with --concepts.")
        names = [(name, *name.split("/", 1)) for name in data]
        entries = [entry(path, c, None if layer == "all" else int(layer), data[name]) for name, layer, c in names]
    elif isinstance(data, dict) and "vector" in data and ("concept_name" in data or "layer" in data):
        layer, model = data.get("layer"), data.get("model_name")
        if layer is not None and not str(layer).isdigit():
            raise TrialsError(f"{path} gives its layer as {layer!r}, which is not a block number.")
        entries = [entry(path, data.get("concept_name"), layer if layer is None else int(layer), data["vector"])]
    else:
        entries = list(entries_of(path, data))
    return Part(path, entries, counting or stated, model, version == 1 and path.suffix.lower() != ".npz")


def _lacks_layer(one: Entry) -> bool:
    return one.layer is None and one.values.ndim == 1


def _named(part: Part, with_layer: bool) -> Part:
    """The file's name supplies what its content leaves out."""
    concept, layer = named_by(part.where)

    def completed(one: Entry) -> Entry:
        if with_layer and _lacks_layer(one):
            return entry(part.where, one.concept or concept, layer, one.values)
        return one if one.concept else entry(part.where, part.where.stem, one.layer, one.values)

    return part._replace(entries=list(map(completed, part.entries)))


def _check_shape(part: Part, one: Entry, subject: "Subject") -> None:
    name, shape = f"{part.where}: the vector {one.concept!r}", list(one.values.shape)
    if shape[-1:] != [subject.width]:
        raise TrialsError(f"{name} has shape {shape}, and {subject.name} has width {subject.width}.")
    depths = (subject.depth, subject.depth + (part.counting != "outputs"))
    if len(shape) > 1 and (len(shape) > 2 or one.layer is not None or shape[0] not in depths):
        raise TrialsError(f"{name} has shape {shape}. Give one vector, or one per block ({subject.depth}).")


def _by_block(part: Part, one: Entry) -> list[tuple[int | None, np.ndarray]]:
    if _lacks_layer(one):
        return [(None, one.values)]
    if not part.counting:
        raise TrialsError(
            f"{part.where} does not say whether its layers count block inputs or outputs. Pass --vector-layers "
            "inputs (as hidden_states and resid_pre do) or --vector-layers outputs."
        )
    rows = enumerate(np.atleast_2d(one.values)) if one.layer is None else [(one.layer, one.values)]
    return [(layer - (part.counting == "inputs"), row) for layer, row in rows]


def _pick(name: object, concept: str, held: dict[int | None, np.ndarray], layer: int) -> np.ndarray:
    vector = held.get(layer, held.get(None))
    if vector is None:
        blocks = sorted(number for number in held if number is not None and number >= 0)
        raise TrialsError(f"{name} has no vector for {concept!r} at layer {layer}. As block outputs, it has {blocks}.")
    return vector


def _announce(name: object, found: dict[str, dict[int | None, np.ndarray]]) -> None:
    blocks = sorted({layer for held in found.values() for layer in held if layer is not None and layer >= 0})
    listed = f"{blocks[0]} to {blocks[-1]}" if len(blocks) > 4 else ", ".join(map(str, blocks))
    where = f"at the output of block{'s' * (len(blocks) > 1)} {listed}" if blocks else "each for every layer"
    preamble(f"Read {len(found):,} concepts' vectors from {name}, {where}: {sample_of(list(found))}.")
    [*_, (stem, fewest)] = Counter(re.sub(r"\d+", "N", concept) for concept in found).most_common()
    if not blocks and fewest > 1:
        warn(f"concepts of {name} differ only in a number, as in {stem}. If it is a layer, write it as layer_N.")
