"""`report`: tables, charts and the atlas, from records alone."""

from pathlib import Path

from ..analysis.style import drawing
from ..atlas import sweeps
from ..atlas.report import write_report
from ..atlas.section import Stored
from ..errors import TrialsError
from ..records.load import Source, locate
from ..studies import STUDIES


def report(*sources: Source, out: str | Path | None = None) -> Path:
    """Write the report of run folders, exports or Hub datasets, and return its page.

    With a single folder, `out` defaults to `report` inside it. The findings and warnings are also printed.
    """
    folders = locate(sources)
    if out is None and (len(folders) > 1 or not Path(sources[0]).expanduser().is_dir()):
        raise TrialsError("Give --out, the folder for this report.")
    stored = Stored(folders)
    with drawing(stored.subjects):
        sections = [section for study in STUDIES.values() for section in study.sections(stored)]
        sections += sweeps.sections(stored)
        return write_report(sections, stored, Path(out).expanduser() if out else folders[0] / "report")
