"""Turns an HPCCM building block into a recipe."""
