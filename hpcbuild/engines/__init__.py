"""Container engines, which build, run and tag images, and report the progress of a build as events."""
