"""What each command does. The command line and the Python API both call these modules, which never print or exit."""
