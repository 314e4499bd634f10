"""Each chart is drawn once, as SVG. The page, the PNG and the PDF all come from that drawing."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import vl_convert

from ..errors import TrialsError
from ..storage import digest, write_bytes
from .specs import for_phones

FORMATS = ("svg", "png", "pdf")
NARROW = ".narrow"  # the folder of the layouts for phones, which only the page uses


class Renderer:
    """A second process, which draws while this one computes tables and converts what has been drawn."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> "subprocess.Popen[bytes]":
        if not self.process:
            command = [sys.executable, "-P", str(Path(__file__).with_name("renderer.py"))]
            with (self.scratch / "errors").open("wb") as errors:
                self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
        return self.process

    def draw(self, specs: dict[str, Any], shown: Collection[str]) -> Iterator[tuple[str, bytes, bytes | None]]:
        """Starts at once. Yields each name, its SVG, and a narrower one if it is `shown` and too wide for a phone."""
        if not specs:
            return iter(())
        paths = {name: [self.scratch / f"{place}{end}" for end in "wn"] for place, name in enumerate(specs)}
        jobs = [
            (specs[name], str(wide), for_phones(specs[name]) if name in shown else None, str(narrow))
            for name, (wide, narrow) in paths.items()
        ]
        process = self.start()
        assert process.stdin and process.stdout
        with process.stdin as pipe:
            pipe.write(json.dumps(jobs).encode())
        lines = process.stdout

        def drawn() -> Iterator[tuple[str, bytes, bytes | None]]:
            for name, (wide, narrow) in paths.items():
                if not lines.readline():
                    said = (self.scratch / "errors").read_text(errors="replace").splitlines()
                    cause = " ".join(line for line in said if not line.startswith((" ", "Traceback")))
                    raise TrialsError(f"The chart {name} could not be drawn: {cause}")
                yield name, wide.read_bytes(), narrow.read_bytes() if narrow.exists() else None

        return drawn()


@contextmanager
def rendering() -> Iterator[Renderer]:
    with tempfile.TemporaryDirectory(prefix="nnsight-trials-") as scratch:
        renderer = Renderer(Path(scratch))
        try:
            yield renderer
        finally:
            if renderer.process:
                with renderer.process as process:
                    process.kill()


def files(folder: Path, name: str) -> list[Path]:
    return [*(folder / f"{name}.{suffix}" for suffix in FORMATS), folder / NARROW / f"{name}.svg"]


def fingerprint(folder: Path, name: str, spec: dict[str, Any]) -> str:
    """Changes with the chart's data or design, with the renderer, and if one of its files is edited or lost."""
    held = [path.read_bytes() if path.exists() else None for path in files(folder, name)]
    return digest(spec, for_phones(spec), vl_convert.__version__, *held)  # type: ignore[attr-defined]


def write_chart(folder: Path, name: str, svg: bytes, narrow: bytes | None) -> None:
    converted = [vl_convert.svg_to_png(svg.decode(), scale=2), vl_convert.svg_to_pdf(svg.decode())]
    for path, content in zip(files(folder, name), [svg, *converted, narrow], strict=True):
        if content:
            write_bytes(path, content)
