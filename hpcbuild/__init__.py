"""Builds GPU cluster images. `hpcbuild.api` and `hpcbuild.recipe` are public; every other module is private."""
