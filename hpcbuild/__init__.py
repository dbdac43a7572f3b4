"""Builds GPU cluster images. Recipes import `hpcbuild.recipe`; every other module is private."""
