"""One module for each command. Its function `main` translates the arguments, calls a workflow, and prints the result."""
