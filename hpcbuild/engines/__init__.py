"""Container engines: they build, run and tag, and report a build as events."""
