"""The layer cache, with a stand-in engine. tests/engines/test_layers.py has the real engines."""

import errno
import gzip
import io
import json
import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field

import pytest

from hpcbuild.audit.formats.elf import Elf
from hpcbuild.audit.formats.fatbin import CodeObject, Fatbin, GpuCode
from hpcbuild.audit.reading import archives, layer_cache
from hpcbuild.audit.reading.codec import codec_for
from hpcbuild.audit.reading.inputs import read_image
from hpcbuild.audit.reading.layer_cache import reader_version
from hpcbuild.audit.tree import File
from hpcbuild.cuda.sm import Sm
from hpcbuild.engines.layers import LayeredImage
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.prune import prune
from tests.support.archives import Link, oci_files, tar
from tests.support.layers import CONFIG, contents, diff_id, image_archive, large_layer, small_layer
from tests.support.workspace import CHECKOUT

BASE = large_layer(0)
TOP = tar({"opt/same": Link("opt/program", tarfile.LNKTYPE), "opt/hidden/.wh.a.so": b"", "opt/removed.so": b"back"})


class StandInEngine:
    def __init__(self, *layers):
        self.layers, self.exported = layers, []

    def layered_image(self, reference, platform):
        return LayeredImage("sha256:0", platform, [*map(diff_id, self.layers)], CONFIG)

    def save(self, reference):
        self.exported.append("all")
        return nullcontext(io.BytesIO(image_archive(self.layers)))

    def save_layers(self, image, wanted, directory):
        self.exported += wanted
        for layer in self.layers:
            (directory / diff_id(layer)).write_bytes(gzip.compress(layer, 0))
        return [directory / name for name in wanted]


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def scanned(monkeypatch):
    """The path of each file that is parsed."""
    paths, scan_file = [], archives.scan_file
    monkeypatch.setattr(archives, "scan_file", lambda path, *rest: paths.append(path) or scan_file(path, *rest))
    return paths


def read(engine, cache=None):
    return contents(read_image(engine, "app", "linux/amd64", cache))


def records(cache):
    return sorted(cache.root.glob("notes/layer-*"))


def test_only_the_changed_layer_is_read_and_the_result_is_that_of_a_full_read(cache, scanned):
    layers = (BASE, small_layer("new"), TOP, tar({}), TOP)
    expected = read(StandInEngine(*layers))
    read(StandInEngine(BASE, small_layer("old"), TOP, tar({})), cache)
    scanned.clear()
    assert read(engine := StandInEngine(*layers), cache) == expected
    assert (engine.exported, "/opt/program" in scanned) == ([diff_id(layers[1])], False)
    scanned.clear()
    assert read(engine := StandInEngine(*layers), cache) == expected
    assert (engine.exported, scanned) == ([], [])
    assert {"/opt/hidden/old.so", "/opt/hidden/a.so"}.isdisjoint(expected[1])
    assert expected[1]["/opt/hidden/z.so"][0].elf.needed


def test_a_cached_layer_does_not_depend_on_the_layers_around_it(cache):
    read(StandInEngine(BASE, small_layer("a"), TOP), cache)
    for layers in ((TOP, small_layer("a"), BASE), (small_layer("a"),), (BASE, TOP)):
        assert read(engine := StandInEngine(*layers), cache) == read(StandInEngine(*layers))
        assert engine.exported == []


@pytest.mark.parametrize("fault", ["unsupported", "another layer", "truncated", "disk full"])
def test_failed_export_of_a_layer_falls_back_to_the_full_export_without_parsing_the_rest(cache, scanned, fault):
    def save_layers(image, wanted, directory):
        if fault == "disk full":
            raise OSError(errno.ENOSPC, "No space left on device")
        (directory / "layer").write_bytes(small_layer("new")[:700] if fault == "truncated" else small_layer("other"))
        return [] if fault == "unsupported" else [directory / "layer"]

    engine = StandInEngine(BASE, small_layer("new"))
    expected = read(engine)
    read(StandInEngine(BASE), cache)
    scanned.clear()
    engine.save_layers = save_layers
    assert read(engine, cache) == expected
    assert (engine.exported, "/opt/program" in scanned) == (["all", "all"], False)


def test_compressed_layers_of_a_full_export_are_parsed_once(cache, scanned):
    engine, archive = StandInEngine(small_layer("a")), tar(oci_files({"amd64": [small_layer("a")]}))
    engine.save, engine.save_layers = lambda _: nullcontext(io.BytesIO(archive)), lambda *_: []
    read(engine, cache)
    engine.layers, archive = (small_layer("a"), TOP), tar(oci_files({"amd64": [small_layer("a"), TOP]}))
    expected = read(engine)
    scanned.clear()
    assert (read(engine, cache), scanned) == (expected, ["/oci-layout", "/opt/hidden/.wh.a.so", "/opt/removed.so"])


def test_a_layer_is_stored_under_the_digest_of_its_content_and_not_under_its_name(cache):
    honest, engine = StandInEngine(small_layer("a")), StandInEngine(small_layer("a"))
    archive = image_archive(engine.layers).replace(b"\xff\0", b"\xfe\0")
    engine.save = lambda _: nullcontext(io.BytesIO(archive))
    assert read(engine, cache) != read(honest)
    assert read(honest, cache) == read(honest)


def test_a_corrupt_layer_is_reported_every_time(cache):
    engine = StandInEngine(BASE, small_layer("a")[:5000])
    assert read(engine, cache) == read(engine, cache) == read(engine)
    assert read(engine, cache)[3]


@pytest.mark.parametrize(
    "damage",
    [
        lambda record, other: b"",
        lambda record, other: record[:-1],
        lambda record, other: record[:99] + bytes([record[99] ^ 1]) + record[100:],
        lambda record, other: other,
    ],
)
def test_a_corrupt_or_foreign_record_is_replaced(cache, damage):
    expected = read(StandInEngine(BASE, small_layer("a")), cache)
    first, second = records(cache)
    first.write_bytes(damage(first.read_bytes(), second.read_bytes()))
    assert read(engine := StandInEngine(BASE, small_layer("a")), cache) == read(engine, cache) == expected
    assert len(engine.exported) == 1


def test_another_reader_ignores_the_records(cache, monkeypatch):
    read(engine := StandInEngine(TOP), cache)
    monkeypatch.setattr(layer_cache, "reader_version", lambda: "another")
    read(engine, cache)
    assert engine.exported == ["all", "all"]


def test_the_reader_version_follows_the_code_that_reads_a_layer(tmp_path):
    package = shutil.copytree(CHECKOUT / "hpcbuild", tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))

    def changes_version(module):
        before = reader_version.__wrapped__(package)
        (package / module).write_text((package / module).read_text() + "\n")
        return reader_version.__wrapped__(package) != before

    assert all(
        map(
            changes_version,
            ["audit/reading/scan.py", "audit/formats/fatbin.py", "audit/reading/codec.py", "cuda/sm.py"],
        )
    )
    assert not changes_version("audit/report.py")


def test_an_unusable_cache_does_not_fail_the_audit(cache):
    cache.root.write_text("not a directory")
    assert read(StandInEngine(TOP), cache) == read(StandInEngine(TOP))


def test_concurrent_audits_share_the_cache(cache):
    layers = (small_layer("a"), TOP)
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(lambda _: read(StandInEngine(*layers), cache), range(8))]
    assert results == [read(StandInEngine(*layers))] * 8
    assert len([*(cache.root / "notes").iterdir()]) == len(records(cache)) == 2


def test_prune_removes_the_records_that_are_unused(cache):
    read(StandInEngine(small_layer("a"), TOP), cache)
    for record in records(cache):
        os.utime(record, (0, 0))
    read(StandInEngine(TOP), cache)
    assert prune(cache, 1) > 0
    read(engine := StandInEngine(small_layer("a"), TOP), cache)
    assert engine.exported == [diff_id(small_layer("a"))]


def test_deep_directories_are_cached(cache):
    engine = StandInEngine(tar({f"{'a/' * 5000}ld.so.conf": b"deep"}))
    first, second = (read_image(engine, "app", "linux/amd64", cache).files for _ in range(2))
    assert (first, len(first), engine.exported) == (second, 1, ["all"])


def round_trip(value):
    codec = codec_for(type(value))
    return codec.decode(json.loads(json.dumps(codec.encode(value))))


def test_gpu_code_is_stored_completely():
    fatbin = Fatbin(frozenset([CodeObject(Sm(90, "a"), None, True)]), frozenset([CodeObject(Sm(90), (8, 8), False)]))
    file = File(elf=Elf("x86_64", gpu_code=GpuCode({fatbin: 3}, {}, {"90a": 1}, False)))
    assert round_trip(file) == file


def test_the_stored_form_follows_the_fields_of_a_dataclass():
    @dataclass(frozen=True)
    class Facts:
        elf: Elf
        symbols: dict[str, tuple[bytes, ...]] = field(kw_only=True)

    facts = Facts(Elf(soname="a"), symbols={"b": (b"\xff",)})
    assert round_trip(facts) == facts
