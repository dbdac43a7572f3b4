"""Reads what users write: image files, project settings and `--set` overrides."""
