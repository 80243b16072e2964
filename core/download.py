"""Downloads, kept in the user's cache folder."""

import hashlib
import http.client
import os
import shutil
import tarfile
import tempfile
import urllib.request
from pathlib import Path

from tqdm import tqdm

from mishear.core.errors import InputError


def cache_folder() -> Path:
    return Path(os.environ.get("MISHEAR_CACHE") or "~/.cache/mishear").expanduser()


def fetch_file(url: str, path: Path, md5: str | None = None) -> Path:
    """Download `url` to `path` unless it is there. A broken download leaves nothing behind."""
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        scratch = Path(folder, path.name)
        try:
            _copy_url(url, scratch)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(f"cannot download {url} ({error}); fetch it yourself and save it as {path}") from None
        if md5 is not None and _md5(scratch) != md5:
            raise InputError(f"the download of {url} has the wrong checksum; try again")
        scratch.replace(path)
    return path


def fetch_folder(url: str, folder: Path, inner: str, md5: str | None = None) -> Path:
    """Make `folder` the directory `inner` of the tar archive at `url`, unless it is there."""
    if folder.exists():
        return folder
    archive = fetch_file(url, folder.with_name(f"{folder.name}.tar.gz"), md5)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch:
        try:
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter="data")
            Path(scratch, inner).rename(folder)
        except (tarfile.TarError, EOFError, FileNotFoundError) as error:
            raise InputError(f"cannot unpack {archive} ({error}); delete it and try again") from None
    archive.unlink()
    return folder


def _copy_url(url: str, path: Path) -> None:
    with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
        size = response.length
        with tqdm.wrapattr(response, "read", total=size, desc=url.rsplit("/", 1)[-1]) as stream:
            shutil.copyfileobj(stream, file)
        if size is not None and file.tell() != size:
            raise OSError(f"it broke off after {file.tell()} of {size} bytes")


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()
