"""The `nnsight-trials` command. It parses, calls the library and prints."""

from .commands import main

__all__ = ["main"]
