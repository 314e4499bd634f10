"""Concept banks, sentences, prompts and presets, and the readers for researchers' own files."""
