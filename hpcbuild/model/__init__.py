"""The data types that all other packages share: recipes, sources, stages and the image manifest."""
