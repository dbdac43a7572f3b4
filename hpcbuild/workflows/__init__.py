"""What each command does. The command line and the Python API both call these, and neither prints nor exits here."""
