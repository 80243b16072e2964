"""One file over HTTP, continued after a break if the server still has the same file."""

import http.client
import re
import time
import urllib.error
import urllib.request
from http import HTTPStatus
from pathlib import Path

from mishear.core.files import write_file, writing
from mishear.core.progress import Meter

_PAUSES = (0, 1, 4, 10)  # seconds before each new try; one that gets further starts the list again
_TIMEOUT = 60  # seconds
_BLOCK = 2**20  # bytes read at once


class TransferError(Exception):
    """The server or the network failed."""


class Transfer:
    """One download. Its bytes so far lie beside `path`, with a note of which version of the file they are from."""

    def __init__(self, url: str, path: Path, has_checksum: bool) -> None:
        self.url, self.name, self.has_checksum = url, path.name, has_checksum
        self.part = path.with_name(f"{path.name}.part")
        self.was_continued = False
        self._note = path.with_name(f"{path.name}.part-version")

    @property
    def size(self) -> int:
        return self.part.stat().st_size if self.part.exists() else 0

    def complete(self) -> None:
        """Fetch what is missing, trying again after a break, or raise TransferError."""
        furthest, failures = self.size, 0
        while True:
            try:
                return self._fetch_the_rest()
            except (OSError, http.client.HTTPException) as error:
                if self.size > furthest:
                    furthest, failures = self.size, 0
                is_refused = isinstance(error, urllib.error.HTTPError) and error.code < HTTPStatus.INTERNAL_SERVER_ERROR
                if is_refused or not furthest or failures == len(_PAUSES):
                    raise TransferError(str(error)) from None
                time.sleep(_PAUSES[failures])
                failures += 1

    def discard(self) -> None:
        """Delete the bytes so far and their note."""
        self.part.unlink(missing_ok=True)
        self._note.unlink(missing_ok=True)

    def _fetch_the_rest(self) -> None:
        with self._continued() or urllib.request.urlopen(self.url, timeout=_TIMEOUT) as response:
            self.was_continued = response.status == HTTPStatus.PARTIAL_CONTENT
            total = _total_size(response)
            if not self.was_continued:
                self.discard()
                write_file(self._note, self._version(response))
            with self.part.open("ab") as file, Meter(f"Downloading {self.name}", total, "bytes", self.size) as meter:
                while block := response.read1(_BLOCK):
                    with writing(self.part):
                        file.write(block)
                        file.flush()
                    meter.advance(len(block))
        if total is not None and self.size != total:
            raise OSError(f"it broke off after {self.size} of {total} bytes")

    def _continued(self) -> http.client.HTTPResponse | None:
        """The rest of the same file, or all of it from a server that ignores ranges. None to start again."""
        version = self._note.read_text(errors="replace") if self.size and self._note.exists() else ""
        if not version:
            return None
        request = urllib.request.Request(self.url, headers={"Range": f"bytes={self.size}-"})
        try:
            response = urllib.request.urlopen(request, timeout=_TIMEOUT)
        except urllib.error.HTTPError as error:
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return None
            raise
        # The versions are compared here, since not every server honours If-Range.
        follows_on = response.headers.get("Content-Range", "").startswith(f"bytes {self.size}-")
        if response.status == HTTPStatus.OK or (follows_on and self._version(response) == version):
            return response
        response.close()
        return None

    def _version(self, response: http.client.HTTPResponse) -> str:
        """Empty if nothing would show that the file has changed."""
        tag = response.headers.get("ETag", "")
        mark = tag if tag and not tag.startswith("W/") else response.headers.get("Last-Modified", "")
        total = _total_size(response)
        return ascii((self.url, total, mark)) if total and (mark or self.has_checksum) else ""


def _total_size(response: http.client.HTTPResponse) -> int | None:
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        return response.length
    total = re.search(r"/(\d+)$", response.headers.get("Content-Range", ""))
    return int(total[1]) if total else None
