"""Renders a plan. The graph package creates the stages, and dockerfile.py and singularity.py write them out."""
