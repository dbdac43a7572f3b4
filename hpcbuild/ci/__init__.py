"""Writes CI pipelines. All run the same shell steps, and hold no secret."""
