from types import SimpleNamespace

from mishear.core import progress


def test_a_long_step_of_short_parts_prints_a_line_each_minute(monkeypatch):
    lines, clock = [], SimpleNamespace(now=1000)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(progress.log, "info", lambda form, *parts: lines.append(form % parts))
    with progress.Meter("attack", 1, "steps"):
        for _ in range(3):
            for _ in progress.tracked(range(4), "listening", 4, "windows", only_in_a_job=True):
                clock.now += 10
    assert lines == ["listening: 2 of 4 windows, 00:20 left", "listening: 4 of 4 windows, 00:00 left"]
