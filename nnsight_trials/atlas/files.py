"""Tables and charts as files, in which a model's text stays text."""

from pathlib import Path
from typing import Any

import pandas as pd
import vl_convert
from tabulate import tabulate

from ..records.card import markdown
from ..storage import write_bytes

# Nobody pastes a longer table into a paper, so it is written as CSV alone.
MAX_TYPESET_ROWS = 2000


def write_table(folder: Path, name: str, table: pd.DataFrame) -> None:
    texts = {
        column: table[column].map(inert, na_action="ignore") for column in table if table[column].dtype.kind == "O"
    }
    write_bytes(folder / f"{name}.csv", table.assign(**texts).to_csv(index=False, float_format="%.10g").encode())
    if len(table) <= MAX_TYPESET_ROWS:
        shown = readable(table)
        write_bytes(folder / f"{name}.md", (markdown(shown) + "\n").encode())
        latex = tabulate(shown.to_numpy(), list(shown.columns), "latex_booktabs", disable_numparse=True)
        write_bytes(folder / f"{name}.tex", (latex + "\n").encode())


def inert(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def readable(table: pd.DataFrame) -> pd.DataFrame:
    def cell(value: Any) -> str:
        if pd.isna(value):
            return ""
        if isinstance(value, float):
            return f"{value:.1e}" if 0 < abs(value) < 0.0005 and abs(value) > 1e-12 else f"{round(value, 3) + 0.0:g}"
        return " ".join(str(value).split())

    return table.astype(object).map(cell)


def write_chart(folder: Path, name: str, spec: dict[str, Any]) -> None:
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    write_bytes(folder / f"{name}.svg", svg.encode())
    write_bytes(folder / f"{name}.png", vl_convert.svg_to_png(svg, scale=2))
    write_bytes(folder / f"{name}.pdf", vl_convert.svg_to_pdf(svg))
