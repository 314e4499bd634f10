"""Concept vectors: where they come from, their controls, and how much of them is added."""
