"""Running an image as a job: resolving targets, checking that the image fits them, and writing launch scripts."""
