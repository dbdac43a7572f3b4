"""The platforms that images can be built for, each with its CPU architecture as `uname -m` prints it."""

PLATFORMS = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
