"""Vega-Lite to SVG. `drawings.py` runs this as a program, so it imports nothing of the package.

It reads a list of `[spec, path, narrow spec, narrow path]`, and prints a line as it finishes each.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import vl_convert

PHONE = 430  # pixels; a chart up to this wide shrinks to a phone's screen and stays legible


def draw(spec: dict[str, Any], path: str) -> int:
    """Returns the width."""
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    Path(path).write_bytes(svg.encode())
    return int(re.findall(r' width="(\d+)', svg[:400])[0])


if __name__ == "__main__":
    # The engine takes a second to start, and the tables are still being computed.
    vl_convert.vegalite_to_svg({"data": {"values": [{}]}, "mark": "text", "encoding": {"text": {"value": "a"}}})
    for spec, path, narrow, narrow_path in json.loads(sys.stdin.buffer.read() or "[]"):
        if draw(spec, path) > PHONE and narrow:
            draw(narrow, narrow_path)
        print(flush=True)
