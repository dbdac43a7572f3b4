"""SM values, toolkits, GPUs, and what runs where."""
