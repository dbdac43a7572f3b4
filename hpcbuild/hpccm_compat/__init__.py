"""Support for unmodified plain HPCCM recipes, which are Python files that use `Stage0 += ...`."""
