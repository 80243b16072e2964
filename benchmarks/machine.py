"""The machine that measures, and where it keeps the test speech."""

import os
import re
from pathlib import Path

import torch

from mishear.core.errors import InputError


def describe_machine() -> str:
    if torch.cuda.is_available():
        device = torch.cuda.get_device_name()
    else:
        facts = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        # A virtual machine's name may leave out the generation.
        details = [f"{key.removeprefix('cpu ')} {facts[key]}" for key in ("cpu family", "model") if key in facts]
        kind = ", ".join([*details, torch.backends.cpu.get_cpu_capability()])
        device = f"{facts.get('model name', 'CPU')} ({kind}), {torch.get_num_threads()} thread(s)"
    return f"{device}, torch {torch.__version__}"


def speech_folder() -> Path:
    data = Path(os.environ.get("MISHEAR_TEST_DATA", "../shared")).resolve() / "data"
    if not (data / "an4").is_dir():
        raise InputError(f"{data} lacks the test speech; set MISHEAR_TEST_DATA (see docs/development.md)")
    return data
