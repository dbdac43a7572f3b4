"""From an image to a job: where it is to run, whether it fits there, and the text that starts it."""
