"""`report`: tables, charts and the atlas, from records alone."""

from ..atlas.report import report

__all__ = ["report"]
