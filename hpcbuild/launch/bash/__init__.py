"""Gives the variables that bash would have after sourcing a run config, and runs nothing.

The grammar is just what such files use. All else is refused, even in a branch that is not taken, and so is anything
whose result would depend on more than the files and the environment.
"""
