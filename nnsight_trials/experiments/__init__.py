"""The public commands. Each joins tasks, vectors, the engine and records."""
