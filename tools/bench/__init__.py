"""Benchmarks, each beside a peer in the same run. docs/speed.md has the results."""
