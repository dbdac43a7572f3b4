from pathlib import Path

import pytest

from tests.support.site import SUPPORT
from tests.support.workspace import CHECKOUT


@pytest.fixture(scope="session")
def samples(site, toolkit, tmp_path_factory):
    """The directory of the files that samples.sh compiles."""
    directory = tmp_path_factory.mktemp("samples")
    mounts = [f"-v{CHECKOUT}/tools/pruning-samples:/samples:ro", f"-v{SUPPORT}/stand_ins/gpu:/stand-ins:ro"]
    site.run_and_collect(toolkit, Path(__file__).with_name("samples.sh").read_text(), directory, *mounts)
    return directory
