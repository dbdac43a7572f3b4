"""The source kinds, and the code that fetches sources on the host into a content-addressed cache."""
