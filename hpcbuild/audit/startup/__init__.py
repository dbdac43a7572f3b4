"""Works out whether an image's programs start, and for which users. Only audits of a root file system import it."""
