"""Resolves an image's Python packages with uv. It runs on the image's interpreter, which may be Python 3.6."""
