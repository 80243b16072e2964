"""Files on the Hugging Face Hub."""

import re
from pathlib import Path

from mishear.core.errors import InputError

_FILE_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")


def is_hub_id(name: str) -> bool:
    """Say whether `name` has the form OWNER/MODEL. What looks like a mistyped path is not to be sent anywhere."""
    found = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", name)
    return found is not None and not name.endswith(_FILE_SUFFIXES) and not Path(found[1]).exists()


def hub_file(model: str, file: str) -> Path:
    """Return the cached copy of one of a model's files, or raise InputError with the reason why there is none."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, file))
    except errors.LocalEntryNotFoundError as error:
        cause = f"the Hub refused it or cannot be reached ({type(error.__cause__ or error).__name__})"
    except errors.RepositoryNotFoundError:
        cause = "the Hub has no such model, or it needs `hf auth login`"
    except errors.EntryNotFoundError:
        cause = f"it has no {file}, so it is another kind of model"
    except Exception as error:  # the Hub client passes on its HTTP library's errors, whose types vary by version
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
    raise InputError(f"cannot download {model}: {cause}; check the name, or download it elsewhere and give its path")
