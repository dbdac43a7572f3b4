"""What users write: image files, project settings and recipes."""
