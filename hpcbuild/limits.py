"""How large input may be: far above real use, and low enough to be refused at once. docs/limits.md lists them."""

FILE_BYTES = 4 << 20
NESTED_FILES = 32
SOURCED_FILES = 256
VALUE_BYTES = 128 << 10  # all that Linux lets one environment variable hold
COMPONENTS = 1000
