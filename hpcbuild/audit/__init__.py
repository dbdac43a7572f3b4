"""Says which GPUs an image's code runs on, and what in it will fail to load, without running any of it.

inputs -> tree of files, with what `elf` and `fatbin` read from each -> subject -> rules -> report
"""
