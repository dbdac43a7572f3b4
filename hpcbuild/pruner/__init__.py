"""Removes the GPU code that an SM list does not need from linked ELF files. docs/pruning.md describes the method.

Builds embed this package and run it with the image's Python. It therefore uses only the standard library of Python 3.6
and relative imports, and has its own ELF and fatbin readers.
"""
