"""The machinery of a sweep: a plan becomes requests, which are executed, and their results are stored."""
