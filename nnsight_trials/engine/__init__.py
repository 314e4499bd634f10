"""From text and edits to scores: tokens, model loading, and local or remote execution."""
