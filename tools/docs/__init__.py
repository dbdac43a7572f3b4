"""Makes the parts of the docs that come from the code, or from a real run."""
