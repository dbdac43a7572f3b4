"""From a plan to a proven, tagged image."""
