"""Runs the checks that are embedded in an image, with GPUs if there are any."""
