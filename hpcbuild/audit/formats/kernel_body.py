"""What the code of a kernel does."""

from enum import IntEnum


class Body(IntEnum):
    STUB = 0  # writes no memory: it is empty, or only prints, asserts or traps
    UNKNOWN = 1
    WORKS = 2  # writes memory other than its own stack
