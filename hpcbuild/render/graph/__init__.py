"""Turns a plan into the stage graph that both output formats are written from."""
