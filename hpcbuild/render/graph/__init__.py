"""Turns a plan into a graph of stages, in which every stage lists all that it needs."""
