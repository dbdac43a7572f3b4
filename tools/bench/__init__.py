"""Benchmarks that compare hpcbuild with a baseline in the same run. docs/speed.md has the results."""
