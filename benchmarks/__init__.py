"""Benchmarks against real logs, with peers in the same run. See `python -m benchmarks --help`."""
