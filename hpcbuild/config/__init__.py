"""Reads the user's configuration: image files, project settings and `--set` overrides."""
