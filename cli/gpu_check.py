"""`mishear gpu-check`."""

import os
import sys
from collections.abc import Sequence

from mishear.cli.main import main
from mishear.cli.parsing import parse
from mishear.gpu_check.run import CheckSettings, DeviceLost, run_checks


def gpu_check(argv: Sequence[str]) -> None:
    try:
        if not run_checks(parse(CheckSettings, argv), main):
            raise SystemExit(1)
    except DeviceLost as lost:
        print("That failure left CUDA unusable, so a new process goes on.", flush=True)
        again = ["gpu-check", *argv, "--out", str(lost.folder), "--resume"]
        os.execv(sys.executable, [sys.executable, "-m", "mishear", *again])
