"""From a plan to text. components.py and finals.py lay out stages; docker.py and singularity.py write them."""
