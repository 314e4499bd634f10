"""`report`: tables, charts and the atlas, from records alone."""

from pathlib import Path

from ..analysis.style import drawing
from ..atlas import sweeps
from ..atlas.drawings import rendering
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
    on_hub = [source for source in sources if isinstance(source, str) and not Path(source).expanduser().is_dir()]
    if out is None and (len(folders) > 1 or on_hub):
        raise TrialsError("Give --out, the folder for this report.")
    target = Path(out).expanduser() if out else folders[0] / "report"
    stored = Stored(folders, [source for source in sources if isinstance(source, str | Path)])
    with rendering() as renderer:
        if not (target / "charts").exists():
            renderer.start()
        with drawing(stored.subjects):
            sections = [section for study in STUDIES.values() for section in study.sections(stored)]
            return write_report([*sections, *sweeps.sections(stored)], stored, target, renderer)
