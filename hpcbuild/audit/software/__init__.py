"""Applies what the tables in this package know about particular GPU libraries and Python packages."""
