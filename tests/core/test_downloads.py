"""Downloads by name, from a server on the loopback interface."""

import hashlib
import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from mishear.core import progress, resumable
from mishear.core.download import cache_folder, fetch_file, fetch_folder
from mishear.core.errors import InputError
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpora import an4 as an4_corpus
from mishear.datamodules.corpora import librispeech
from mishear.models import catalog

OLD = bytes(range(250)) * 4


@pytest.fixture
def server(monkeypatch):
    """`cuts` has the bytes that each next answer stops after, and None for an answer that is an error."""
    site = SimpleNamespace(files={}, requests=[], starts=[], cuts=[], has_ranges=True, has_tags=True)
    monkeypatch.setattr(resumable, "_PAUSES", (0, 0))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            data = site.files.get(self.path)
            if data is None or (cut := site.cuts.pop(0) if site.cuts else len(data)) is None:
                self.send_error(404 if data is None else 503)
                return
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if site.has_ranges else 0
            if start >= len(data):
                self.send_error(416)
                return
            site.starts.append(start)
            self.send_response(206 if start else 200)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
            if site.has_tags:
                self.send_header("ETag", f'"{md5(data)}"')
            self.send_header("Content-Length", str(len(data) - start))
            self.end_headers()
            self.wfile.write(data[start:][:cut])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        site.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        running.shutdown()


def md5(data):
    return hashlib.md5(data).hexdigest()


def archive(entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as tar:
        for name, path in entries.items():
            tar.add(path, name)
    return buffer.getvalue()


def cached_files():
    return [path for path in cache_folder().rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.mark.parametrize(
    ("name", "path", "file"),
    [
        ("deepspeech-librispeech-v2", "/v2.0/librispeech_pretrained_v2.pth", "v2_bilstm.pth"),
        ("deepspeech-an4-v3", "/V3.0/an4_pretrained_v3.ckpt", "v3_bilstm.ckpt"),
    ],
)
def test_released_weights_are_downloaded_once(server, reference, monkeypatch, name, path, file):
    monkeypatch.setattr(catalog, "RELEASES_URL", server.url)
    server.files[path] = (reference / file).read_bytes()
    assert [catalog.load_recognizer(name).architecture.hidden_size for _ in range(2)] == [16, 16]
    assert server.requests == [path]


def test_a_failed_download_is_one_line_with_the_way_out(server, monkeypatch, refused, utterances):
    monkeypatch.setattr(catalog, "RELEASES_URL", server.url)
    line = refused("transcribe", utterances[0].path, "--recognizer", "deepspeech-ted-v3")
    assert "404" in line
    assert str(cache_folder() / "models" / "ted_pretrained_v3.ckpt") in line


def test_librispeech_downloads_only_the_split_in_use(server, test_data, monkeypatch):
    data = archive({"LibriSpeech/dev-clean": test_data / "data" / "LibriSpeech" / "dev-clean"})
    server.files["/12/dev-clean.tar.gz"] = data
    monkeypatch.setattr(librispeech, "OPENSLR_URL", server.url)
    with pytest.raises(InputError, match="wrong checksum"):
        open_corpus("librispeech/dev-clean").read("test")
    assert not cached_files()
    monkeypatch.setitem(librispeech.ARCHIVES, "dev-clean", (12, md5(data)))
    utterances = open_corpus("librispeech").read("validation")
    assert sum(u.path.is_file() for u in utterances) == 20
    assert open_corpus("librispeech/dev-clean").read("test") == utterances
    assert server.requests == ["/12/dev-clean.tar.gz"] * 2


def test_an4_downloads_by_name(server, an4, monkeypatch):
    server.files["/an4.tar.gz"] = archive({f"an4-{an4_corpus.COMMIT}/etc": an4 / "etc"})
    monkeypatch.setattr(an4_corpus, "ARCHIVE_URL", f"{server.url}/an4.tar.gz")
    assert len(open_corpus("an4").read("test")) == 130


@pytest.fixture
def fetch(server):
    return lambda md5=None: fetch_file(f"{server.url}/file", cache_folder() / "file", md5).read_bytes()


@pytest.fixture
def break_off(server, fetch):
    def break_off(md5=None):
        server.files["/file"], server.cuts = OLD, [400, None, None]
        with pytest.raises(InputError, match="run this again to continue"):
            fetch(md5)
        assert not (cache_folder() / "file").exists()
        server.starts.clear()

    return break_off


def test_a_download_continues_after_each_break(server, fetch):
    server.files["/file"], server.cuts = OLD, [100, None, 200, 300, 50]
    assert fetch(md5(OLD)) == OLD
    assert server.starts == [0, 100, 300, 600, 650]
    assert cached_files() == [cache_folder() / "file"]


@pytest.mark.parametrize(("has_tags", "checksum", "start"), [(True, False, 400), (False, True, 400), (False, False, 0)])
def test_a_later_call_continues_if_a_change_would_show(server, fetch, break_off, has_tags, checksum, start):
    server.has_tags, checksum = has_tags, md5(OLD) if checksum else None
    break_off(checksum)
    assert fetch(checksum) == OLD
    assert server.starts == [start]


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize(("has_tags", "checksum"), [(True, False), (False, True), (False, False)])
@pytest.mark.parametrize("new", [OLD[::-1], OLD[::-1][:300]], ids=["as long", "shorter"])
def test_a_file_that_changed_is_never_spliced(server, fetch, break_off, has_ranges, has_tags, checksum, new):
    server.has_ranges, server.has_tags, checksum = has_ranges, has_tags, md5(new) if checksum else None
    break_off(checksum)
    server.files["/file"] = new
    assert fetch(checksum) == new


def test_a_download_shows_its_progress(server, fetch, monkeypatch):
    lines = []
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(progress.log, "info", lambda form, *parts: lines.append(form % parts))
    server.files["/file"], server.cuts = OLD, [400]
    fetch()
    assert lines[0].startswith("Downloading file: 400 of 1.00k bytes")
    assert lines[-1].startswith("Downloading file: 1.00k of 1.00k bytes")


def test_jobs_that_fetch_at_once_download_once(server, an4):
    server.files["/a.tar.gz"] = archive({"inner": an4 / "etc"})
    with ThreadPoolExecutor(4) as jobs:
        folders = list(
            jobs.map(lambda _: fetch_folder(f"{server.url}/a.tar.gz", cache_folder() / "a", "inner"), range(4))
        )
    assert {path.name for path in folders[0].iterdir()} == {path.name for path in (an4 / "etc").iterdir()}
    assert server.requests == ["/a.tar.gz"]


def test_a_link_in_an_archive_is_not_unpacked(server, tmp_path):
    (tmp_path / "note").write_text("text")
    (tmp_path / "link").symlink_to("../models")
    server.files["/a.tar.gz"] = archive({"inner/note": tmp_path / "note", "inner/link": tmp_path / "link"})
    folder = fetch_folder(f"{server.url}/a.tar.gz", cache_folder() / "corpus", "inner")
    assert [path.name for path in folder.iterdir()] == ["note"]


def test_an_archive_unpacks_only_inside_its_folder(server, tmp_path):
    (tmp_path / "note").write_text("text")
    server.files["/a.tar.gz"] = archive({"inner/note": tmp_path / "note", "../escaped": tmp_path / "note"})
    with pytest.raises(InputError, match="cannot unpack"):
        fetch_folder(f"{server.url}/a.tar.gz", cache_folder() / "corpus", "inner")
    assert [path.name for path in cached_files()] == ["corpus.tar.gz"]
