"""The platforms that images can be built for."""

PLATFORMS = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
