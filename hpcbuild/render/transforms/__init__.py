"""Named transformations of the stage graph. render/rendering.py selects them, and docs/dockerfiles.md lists them."""
