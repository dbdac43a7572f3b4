"""Works out whether an image's programs start, and for which users."""
