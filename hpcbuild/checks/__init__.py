"""Runs the checks that an image carries, on its GPUs where there are any."""
