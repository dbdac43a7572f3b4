"""A download without a checksum is checked for its file type, and is revalidated with its server."""

import gzip
import io
import tarfile
import zipfile

import pytest

from hpcbuild.sources.transfer import Transfer
from hpcbuild.util.errors import BuildError
from tests.support.fetch import cached_files, fetch
from tests.support.servers import in_sequence, sha256, tarball

LOGIN_PAGE = b"<html>log in</html>"
OLD, NEW = tarball({"a": "old"}), tarball({"a": "new"})


def plain_tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name in "ab":
            archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()


def zip_archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a", "text")
    return buffer.getvalue()


def respond_with(*bodies, status=200, **headers):
    """Return a request handler that sends the bodies in order, without a Content-Length."""
    next_body = in_sequence(bodies)

    def respond(request):
        is_unchanged = "ETag" in headers and request.headers["If-None-Match"] == headers["ETag"]
        request.send_response(304 if is_unchanged else status)
        for name, value in headers.items():
            request.send_header(name.replace("_", "-"), value)
        request.end_headers()
        request.wfile.write(b"" if is_unchanged else next_body())

    return respond


INVALID_RESPONSES = {
    "a login page": ("p.tar.gz", LOGIN_PAGE, "an HTML page"),
    "a login page for a plain file": ("install.sh", b"\n<!DOCTYPE html>", "an HTML page"),
    "an error as JSON": ("p.zip", b'{"error": 1}', "not a complete zip archive"),
    "an empty file": ("data.bin", b"", "an empty file"),
    "half an archive": ("p.tar.bz2", OLD[:-20], "not a complete tar archive"),
    "no gzip trailer": ("p.tgz", gzip.compress(plain_tar(), mtime=0)[:-4], "not a complete tar archive"),
    "only the first tar member": ("p.tar", plain_tar()[:512], "not a complete tar archive"),
    "half a zip file": ("p.zip", zip_archive()[:-10], "not a complete zip archive"),
    "a partial response": (
        "data.bin",
        respond_with(b"12", status=206, Content_Range="bytes 0-1/4"),
        "only 2 of 4 bytes",
    ),
    "no Content-Length": ("data.bin", respond_with(*(b"x" * n for n in range(1, 99))), "two different files"),
}


@pytest.mark.parametrize("case", INVALID_RESPONSES)
def test_an_invalid_response_is_not_cached(project, web, monkeypatch, case):
    monkeypatch.setattr(Transfer, "RETRY_DELAYS", ())
    name, response, expected = INVALID_RESPONSES[case]
    with pytest.raises(BuildError, match=expected):
        fetch(project, f'{{ url = "{web.serve(f"/{name}", response)}" }}')
    assert cached_files() == []


@pytest.mark.parametrize(
    ("name", "body"),
    [("p.tar", plain_tar()), ("p.zip", zip_archive()), ("index.html", LOGIN_PAGE), ("a.xml", b"<a/>")],
    ids=len,
)
def test_a_valid_response_is_accepted(project, web, name, body):
    assert (fetch(project, f'{{ url = "{web.serve(f"/{name}", respond_with(body))}" }}') / name).read_bytes() == body


@pytest.mark.parametrize("etags", [({}, {}), ({"ETag": '"1"'}, {"ETag": '"2"'}), ({"ETag": 'W/"1"'},) * 2])
def test_a_changed_file_is_downloaded_again(project, web, etags):
    for body, headers in zip((OLD, NEW), etags, strict=True):
        source = f'{{ url = "{web.serve("/p.tgz", respond_with(body, **headers))}" }}'
        assert (fetch(project, source) / "p.tgz").read_bytes() == body


def test_an_unchanged_file_needs_only_one_conditional_request(project, web):
    source = f'{{ url = "{web.serve("/p.tgz", respond_with(OLD, NEW, ETag=chr(34) * 2))}" }}'
    assert [(fetch(project, source) / "p.tgz").read_bytes() for _ in range(2)] == [OLD, OLD]
    assert len(web.requests) == 2


def test_a_release_that_an_index_has_replaced_is_downloaded_again(project, web, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"{web.url}/simple")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", " ")
    for body in (OLD, OLD, NEW):
        page = f'<a href="/mine-1.0.tar.gz#sha256={sha256(body)}">mine-1.0.tar.gz</a>'
        web.serve("/simple/mine/", respond_with(page.encode(), Content_Type="text/html"))
        web.serve("/mine-1.0.tar.gz", body)
        assert (fetch(project, '{ pypi = "mine==1.0" }') / "package").read_bytes() == body
    assert web.requests.count("/mine-1.0.tar.gz") == 2


def test_lock_downloads_again_and_never_pins_an_invalid_response(project, fake, web):
    url = web.serve("/p.tar.gz", respond_with(OLD, LOGIN_PAGE, NEW, ETag='"never changes"'))
    project.image(f'components.p = {{ build = "make", source = {{ url = "{url}" }} }}')
    project.build()
    assert "an HTML page" in project.run("lock", "app", code=4).err
    assert not (project.root / "images/app.lock").exists()
    project.run("lock", "app")
    assert sha256(NEW) in (project.root / "images/app.lock").read_text()


def test_only_an_offline_build_skips_revalidation(project, fake, web):
    project.image(f'components.p = {{ build = "make", source = {{ url = "{web.serve("/p.tgz", OLD)}" }} }}')
    project.run("fetch", "app")
    web.serve("/p.tgz", 404)
    project.build(code=4)
    project.build("--offline")
