"""The command line: the only place that prints or exits. Commands import what is slow when they run."""
