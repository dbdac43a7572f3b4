"""Lock files and bundles."""
