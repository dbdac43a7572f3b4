"""Generates CI pipelines. Every service runs the same shell steps, and no generated file contains a secret."""
