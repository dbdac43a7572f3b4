"""Resolves an image file to a validated list of components in build order, without an engine or a network."""
