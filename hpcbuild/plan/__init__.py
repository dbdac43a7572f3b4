"""From an image file to an ordered, checked list of components. Needs no engine and no network."""
