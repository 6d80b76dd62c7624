"""Benchmarks. `python -m tests.benchmarks [TOPIC ...]` runs them; none is a test."""
