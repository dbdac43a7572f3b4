"""One module for each command. Its `main` translates the arguments, calls a workflow, and prints the result."""
