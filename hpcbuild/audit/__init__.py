"""Reports which GPUs an image's code runs on, and what will fail to start or load, without running any of it.

`reading` turns the input into an `Artifact`: a `Tree` of files with the metadata that the parsers in `formats` extract.
`report` runs the `rules` on it, which use the analyses in `gpu`, `linking`, `software` and `startup`. `contents`
describes the artifact for `show`, `fit` and `sbom`.
"""
