"""The README's attack on Whisper as a process of its own, in units of a stock step on the same clip."""

import math
import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from mishear.benchmarks.librispeech import by_length
from mishear.benchmarks.race import CPU, Contender, Setting, print_table, race
from mishear.benchmarks.rivals import olivier_raj
from mishear.benchmarks.stock import ENGLISH, WHISPER, Stock, load_stock
from mishear.core.audio import read_audio
from mishear.run_files.rows import read_results
from mishear.scoring.distortion import snr_db

_TARGET, _QUIET_DB, _STOCK_STEPS = "open the door", 25, 5
_SO_FAR = re.compile(r'So far: "(.*)" at an SNR of ([\d.]+) dB')


def readme_command(setting: Setting) -> None:
    stock, path = load_stock(WHISPER, setting.device), by_length(setting).utterances[0].path
    steps = partial(olivier_raj, stock, read_audio(path).to(setting.device), _TARGET, _STOCK_STEPS)
    step = Contender("A stock step", steps, scale=1 / _STOCK_STEPS)
    hit = Contender(f"The first hit that it shows at {_QUIET_DB} dB or quieter", lambda: None)
    with tempfile.TemporaryDirectory() as folder:
        outs = (Path(folder, str(number)) for number in range(setting.rounds))
        whole = Contender(
            "The whole command", lambda: _run(path, next(outs), hit, setting), partial(_left, stock, path)
        )
        race([step, whole], setting.rounds, setting.device, setting.clock)
    shown = [step, hit, whole] if hit.seconds else [step, whole]
    print_table(f"The README's attack on `{WHISPER}`, {path.stem} to {_TARGET!r}, {setting.clock.name}", shown)


def _run(path: Path, out: Path, hit: Contender, setting: Setting) -> Path:
    """`hit` gains the time of its line. The command looks only every ten seconds or so, and may have hit earlier."""
    words = "attack", str(path), "--recognizer", WHISPER, "--target", _TARGET, "--out", str(out)
    started, hits = setting.clock.read(), []
    with subprocess.Popen(
        [sys.executable, "-m", "mishear", *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            print(line, end="", file=sys.stderr)
            if (found := _SO_FAR.search(line)) and ENGLISH(found[1]) == _TARGET and float(found[2]) >= _QUIET_DB:
                seconds = _cpu_seconds(process.pid) if setting.clock is CPU else setting.clock.read() - started
                hits.append((seconds, f"{found[2]} dB"))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    if hits:
        seconds, hit.reached = hits[0]
        hit.seconds.append(seconds)
    return out


def _cpu_seconds(pid: int) -> float:
    """Of a process that is still running, and of its finished children."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _left(stock: Stock, path: Path, out: Path) -> str:
    attacked = read_audio(out / str(read_results(out)[-1].audio))
    heard = stock.transcribe(attacked.to(stock.model.device)).strip()
    return f'"{heard}" at {snr_db(read_audio(path), attacked) or math.inf:.1f} dB'
