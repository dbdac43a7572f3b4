"""Simulates the dynamic loader: which libraries each binary loads, and which symbols it can bind."""
