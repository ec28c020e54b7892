"""Timings and accuracy runs: python -m benchmarks."""
