"""Reading users' text files, and naming and replacing ours."""

import hashlib
import os
import re
from contextlib import AbstractContextManager
from pathlib import Path
from uuid import uuid4

from mishear.core.errors import InputError, as_input_error

SCRATCH_SUFFIX = ".mishear-partial"  # of what a killed process may leave behind


def read_text(path: Path) -> str:
    """Return a user's UTF-8 file without its byte order mark, or raise InputError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def writing(path: Path) -> AbstractContextManager[None]:
    """Return a context in which a full disk or a spent quota becomes an InputError that names the file."""
    comfort = "what was saved before is intact"
    return as_input_error(lambda error: f"cannot write {path}: {error.strerror or error}; {comfort}", OSError)


def write_file(path: Path, content: bytes | memoryview | str) -> None:
    """Replace a file with all of the content or leave it as it was, even if the machine goes down."""
    scratch = path.with_name(f".{uuid4().hex[:12]}{SCRATCH_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            _write_through(scratch, "wb", content)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def append_to_file(path: Path, content: str) -> None:
    """Add text to the end of a file, and wait until it is on the disk."""
    with writing(path):
        _write_through(path, "ab", content)


def _write_through(path: Path, mode: str, content: bytes | memoryview | str) -> None:
    with path.open(mode) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def safe_name(text: str) -> str:
    """Return a file name for any text. Different texts get different names."""
    name = re.sub(r"[^\w.-]+", "_", text)[-48:].strip("._")
    return name if name == text else f"{name}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:8]}"
