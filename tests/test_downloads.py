"""Downloads by name, from a server on the loopback interface."""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from mishear.core.download import cache_folder, fetch_file, fetch_folder
from mishear.core.errors import InputError
from mishear.datamodules import an4 as an4_corpus
from mishear.datamodules import librispeech
from mishear.datamodules.catalog import open_corpus
from mishear.models import catalog


@pytest.fixture
def server(monkeypatch):
    site = SimpleNamespace(files={}, requests=[], missing_bytes=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            if self.path not in site.files:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(site.files[self.path]) + site.missing_bytes))
            self.end_headers()
            self.wfile.write(site.files[self.path])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        site.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        running.shutdown()


def archive(entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as tar:
        for name, path in entries.items():
            tar.add(path, name)
    return buffer.getvalue()


def cached_files():
    return [path for path in cache_folder().rglob("*") if path.is_file()]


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
    monkeypatch.setitem(librispeech.ARCHIVES, "dev-clean", (12, hashlib.md5(data).hexdigest()))
    utterances = open_corpus("librispeech").read("validation")
    assert sum(u.path.is_file() for u in utterances) == 20
    assert open_corpus("librispeech/dev-clean").read("test") == utterances
    assert server.requests == ["/12/dev-clean.tar.gz"] * 2


def test_an4_downloads_by_name(server, an4, monkeypatch):
    server.files["/an4.tar.gz"] = archive({f"an4-{an4_corpus.COMMIT}/etc": an4 / "etc"})
    monkeypatch.setattr(an4_corpus, "ARCHIVE_URL", f"{server.url}/an4.tar.gz")
    assert len(open_corpus("an4").read("test")) == 130


def test_a_download_that_breaks_off_is_not_cached(server):
    server.files["/file"], server.missing_bytes = b"half", 4
    with pytest.raises(InputError, match="4 of 8 bytes"):
        fetch_file(f"{server.url}/file", cache_folder() / "file")
    assert not cached_files()


def test_an_archive_unpacks_only_inside_its_folder(server, tmp_path):
    (tmp_path / "note").write_text("text")
    server.files["/a.tar.gz"] = archive({"inner/note": tmp_path / "note", "../escaped": tmp_path / "note"})
    with pytest.raises(InputError, match="cannot unpack"):
        fetch_folder(f"{server.url}/a.tar.gz", cache_folder() / "corpus", "inner")
    assert [path.name for path in cached_files()] == ["corpus.tar.gz"]
