import pytest

from tests.support.startup import compile_samples


@pytest.fixture(scope="session")
def startup_samples(site, toolkit, tmp_path_factory):
    """The directory of the files that support/startup.sh compiles."""
    return compile_samples(site, toolkit, tmp_path_factory.mktemp("startup"))
