"""Experiments in which the truth is known. Each has a `Settings`, and a `run(settings)` that gives a `Report`."""
