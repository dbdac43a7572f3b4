"""Fetches sources on the host, into a content-addressed cache."""
