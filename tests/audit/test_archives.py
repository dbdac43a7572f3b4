"""The audit reads every archive format, and applies layers as a container engine does."""

import gzip
import lzma
import tarfile
import tempfile
import tracemalloc

import pytest
import zstandard

from tests.support.archives import Link, docker_archive, oci_files, tar


def gpu_files(project, data, *flags):
    path = project.write("image.tar", data) if isinstance(data, bytes) else data
    report = project.run("audit", path, "--json", *flags, code=(0, 1)).json  # these images have no libc
    assert "damaged-file" not in {finding["rule"] for finding in report["findings"]}
    return {file["path"]: file["cubins"] for file in report["files"]}


def test_upper_layer_whiteouts_and_files_override_the_lower_layer(project, binaries):
    old, new = binaries / "gpu/lz4.so", binaries / "gpu/only-90a.so"
    lower = dict.fromkeys(
        ("kept", "gone", "tree/a", "opaque/a", "newer", "text", "now-a-link/a", "now-a-directory"), old
    )
    upper = {
        ".wh.gone": b"",
        ".wh.tree": b"",
        "opaque/+first": new,
        "opaque/.wh..wh..opq": b"",
        "newer": new,
        "hard": Link("newer", tarfile.LNKTYPE),
        "text": b"text",
        "now-a-link": Link("opaque"),
        "now-a-directory": None,
    }
    expected = {"/kept": ["70", "80"], "/opaque/+first": ["90a"], "/newer": ["90a"], "/hard": ["90a"]}
    assert gpu_files(project, docker_archive(tar(lower), tar(upper))) == expected


def test_layers_are_applied_as_in_a_real_engine(project, docker, binaries):
    steps = (
        "COPY gpu/lz4.so gpu/zstd.so /a/\nCOPY gpu/lz4.so /b/\nRUN rm -r /a/lz4.so /b && mkdir /b && ln /a/zstd.so /b"
    )
    image = docker.derive(docker.base, f'{steps}\nLABEL hpcbuild.sm="70"', binaries)
    docker("save", image, "-o", "saved.tar")
    for subject in (image, "saved.tar"):
        files = project.run("audit", subject, "--json").json["files"]
        assert {file["path"]: file["runs"] for file in files} == {
            path: {"70": "native"} for path in docker.sh(image, "ls /a/* /b/*").split()
        }


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstandard.compress, lzma.compress])
def test_oci_archive_and_layout_directory_select_the_platform(project, binaries, compress):
    layers = {"arm64": [tar({"arm": binaries / "gpu/lz4.so"})], "amd64": [tar({"x86": binaries / "gpu/lz4.so"})]}
    files = oci_files(layers, compress)
    assert [*gpu_files(project, compress(tar(files)))] == ["/x86"]
    for name, data in files.items():
        project.write(f"oci/{name}", data)
    assert [*gpu_files(project, "oci", "--platform", "linux/arm64")] == ["/arm"]
    assert "contains 2 images" in project.rejected("audit", "oci", "--platform", "linux/riscv64")


def test_archive_paths_and_symlinks_cannot_escape_the_root(project, binaries, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(project.write("../temporary/keep", "").parent))
    big = (binaries / "gpu/lz4.so").read_bytes() + bytes(20 << 20)
    layer = tar({"../../up": big, "out": Link(str(tmp_path)), "out/through": b"x", "host": Link(str(binaries / "gpu"))})
    archive = project.write("image.tar", docker_archive(layer))
    before = set(tmp_path.rglob("*"))
    assert [*gpu_files(project, archive)] == ["/up"]
    assert set(tmp_path.rglob("*")) == before
    (project.root / "directory").mkdir()
    (project.root / "directory/host").symlink_to(binaries / "gpu")
    assert gpu_files(project, "directory") == {}


def test_memory_use_does_not_grow_with_image_size(project, binaries):
    library = (binaries / "gpu/lz4.so").read_bytes() + bytes(20 << 20)

    def peak(copies):
        archive = project.write("image.tar", docker_archive(tar({f"lib{n}.so": library for n in range(copies)})))
        tracemalloc.start()
        try:
            assert len(gpu_files(project, archive)) == copies
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10) < peak(1) + (2 << 20)
