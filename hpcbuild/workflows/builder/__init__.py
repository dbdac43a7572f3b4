"""The steps from a plan to a verified, tagged image, which several workflows share. pipeline.py puts them in order."""
