"""Fetches one source on the host, without an engine."""

from pathlib import Path

from hpcbuild.cli.reporter import ConsoleReporter
from hpcbuild.config.project import Project
from hpcbuild.render.rendering import render
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.credentials import Credentials
from hpcbuild.sources.fetch import Fetcher, FetchOptions
from hpcbuild.sources.transfer import Transfer
from hpcbuild.workflows.selection import Selection
from tests.support.servers import sha256


def fetch_app(credentials=None, info=lambda message: None, on_progress=lambda *args: None):
    project = Project.find(Path.cwd())
    plan = Selection("app").plan(project, ConsoleReporter())
    transfer = Transfer(credentials or Credentials(), info)
    fetcher = Fetcher(
        plan.system, Cache.locate(), FetchOptions(project.settings.mirrors), transfer=transfer, on_progress=on_progress
    )
    return fetcher.fetch_all(render(plan).stages)["a.source"] / "source"


def fetch(project, source, *args, **keywords):
    project.image(f'[components.a]\nbuild = "make"\nsource = {source}')
    return fetch_app(*args, **keywords)


def url_source(url, content):
    """Return the TOML for a URL source that is pinned to the checksum of `content`."""
    return f'{{ url = "{url}", sha256 = "{sha256(content)}" }}'


def cached_files():
    return [path for path in Cache.locate().root.rglob("*") if path.is_file() and path.parent.name != "locks"]
