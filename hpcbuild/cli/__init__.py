"""The command line, which is the only package that prints or exits."""
