"""Run with ``python -m benchmarks``."""
