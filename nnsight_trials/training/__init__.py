"""Teaching a model a task: the learner, its data and its checkpoints."""
