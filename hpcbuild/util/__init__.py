"""General helpers that are independent of images: errors, files, processes, quoting and limits."""
