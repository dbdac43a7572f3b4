"""Runs a plain recipe in a separate process, because it may change HPCCM's global state, print, or exit."""
