"""Downloads, kept in the user's cache folder."""

import hashlib
import logging
import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mishear.core.errors import InputError
from mishear.core.files import writing
from mishear.core.progress import Meter
from mishear.core.resumable import Transfer, TransferError

_BLOCK = 2**20  # bytes read at once

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    """Return the folder for downloads and indexes, which the variable MISHEAR_CACHE can set."""
    return Path(os.environ.get("MISHEAR_CACHE") or "~/.cache/mishear").expanduser()


def fetch_file(url: str, path: Path, md5: str | None = None) -> Path:
    """Download `url` to `path` unless it is there. Only a whole file gets that name."""
    if not path.exists():
        with _one_job_at(path):
            _download(url, path, md5)
    return path


def fetch_folder(url: str, folder: Path, inner: str, md5: str | None = None) -> Path:
    """Make `folder` the directory `inner` of the tar archive at `url`, unless it is there."""
    if not folder.exists():
        with _one_job_at(folder):
            if not folder.exists():
                archive = folder.with_name(f"{folder.name}.tar.gz")
                _download(url, archive, md5)
                _unpack(archive, inner, folder)
                archive.unlink()
    return folder


@contextmanager
def _one_job_at(path: Path) -> Iterator[None]:
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another job that is fetching %s.", path)
            held = lock.acquire()
        with held:
            yield


def _download(url: str, path: Path, md5: str | None) -> None:
    if path.exists():
        return
    transfer = Transfer(url, path, has_checksum=md5 is not None)
    is_right = _complete(transfer, path, md5)
    if not is_right and transfer.was_continued:  # the older bytes may be the wrong ones
        transfer.discard()
        is_right = _complete(transfer, path, md5)
    if is_right:
        transfer.part.replace(path)
    transfer.discard()
    if not is_right:
        raise InputError(f"the download of {url} has the wrong checksum; try again")


def _complete(transfer: Transfer, path: Path, md5: str | None) -> bool:
    """Whether the checksum is right."""
    try:
        transfer.complete()
    except TransferError as error:
        way_out = f"{'run this again to continue, or ' if transfer.size else ''}fetch it yourself and save it as {path}"
        raise InputError(f"cannot download {transfer.url} ({error}); {way_out}") from None
    return md5 is None or _md5(transfer.part, path.name) == md5


def _md5(path: Path, name: str) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with path.open("rb") as file, Meter(f"Checking {name}", path.stat().st_size, "bytes") as meter:
        while block := file.read(_BLOCK):
            digest.update(block)
            meter.advance(len(block))
    return digest.hexdigest()


def _unpack(archive: Path, inner: str, folder: Path) -> None:
    scratch = folder.with_name(f".{folder.name}.unpacking")
    shutil.rmtree(scratch, ignore_errors=True)  # left by a job that was killed
    try:
        with (
            archive.open("rb") as file,
            tarfile.open(fileobj=file) as tar,
            Meter(f"Unpacking {archive.name}", archive.stat().st_size, "bytes") as meter,
        ):
            for member in tar:
                # A link that stays inside `scratch` could still point out of `folder`.
                if member.isfile() or member.isdir():
                    tar.extract(member, scratch, filter="data")
                else:
                    log.warning("Not unpacking %s, which is neither a plain file nor a folder.", member.name)
                meter.advance(file.tell() - meter.done)
        (scratch / inner).rename(folder)
    except (tarfile.TarError, EOFError, zlib.error, FileNotFoundError) as error:
        raise InputError(f"cannot unpack {archive} ({error}); delete it and try again") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
