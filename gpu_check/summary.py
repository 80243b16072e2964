"""The one file of a check. It only ever grows, so it survives a crash, and says which check was running."""

import re
from collections import Counter
from pathlib import Path
from textwrap import indent

OK, FAILED, SKIPPED, STOPPED = "ok", "FAILED", "skipped", "stopped"
_LINE = re.compile(r"^([\w-]+/\S+) +(\w*)", re.MULTILINE)
_NAME_WIDTH = 42


class Summary:
    """Appends to the file, and prints each line as it is finished."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._write("")
        if not path.read_text().endswith("\n") and self.outcomes():
            self._write(f"{FAILED}  the process ended here\n")

    def outcomes(self) -> dict[str, str]:
        """Return the last outcome of each check that was begun."""
        return dict(_LINE.findall(self.path.read_text()))

    def say(self, line: str) -> None:
        self._write(f"{line}\n")
        print(line, flush=True)

    def begin(self, name: str) -> None:
        self._opening = f"{name:<{_NAME_WIDTH}} "
        self._write(self._opening)

    def end(self, outcome: str, seconds: float, finding: str, details: str = "") -> None:
        """The `details` go to the file alone."""
        rest = f"{outcome:<7} {seconds:5.1f} s  {' '.join(finding.split())}".rstrip()
        self._write(f"{rest}\n{indent(details, '    ')}")
        print(self._opening + rest, flush=True)

    def close(self, planned: int, seconds: float) -> bool:
        """Write the totals, and say whether every check passed or was skipped."""
        counts = Counter((outcomes := self.outcomes()).values())
        missing = max(0, planned - counts[OK] - counts[FAILED] - counts[SKIPPED])
        totals = f"{counts[OK]} passed, {counts[FAILED]} failed, {counts[SKIPPED]} skipped and {missing} not run"
        self.say(f"\n{totals}, in {seconds:.0f} s.")
        for outcome in FAILED, SKIPPED:
            if names := [name for name in outcomes if outcomes[name] == outcome]:
                self.say(f"{outcome.capitalize()}: {', '.join(names)}")
        return not counts[FAILED] and not missing

    def _write(self, text: str) -> None:
        with self.path.open("a") as file:
            file.write(text)
