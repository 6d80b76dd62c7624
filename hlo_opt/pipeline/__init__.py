"""Pipelines: `plan` reads and checks one, `runner` runs it."""
