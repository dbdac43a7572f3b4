import pytest


@pytest.fixture
def fake(fake, monkeypatch):
    """The fake engine, whose registry has every base image."""
    monkeypatch.setattr(fake.registry, "digest", lambda reference: "sha256:" + "0" * 64)
    return fake
