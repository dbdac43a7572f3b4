"""Reads images, archives and directories into an `Artifact`. Start at `inputs`."""
