"""General helpers that know nothing of images: errors, files, processes, quoting and limits."""
