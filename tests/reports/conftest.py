import pytest


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small report's time."""
    monkeypatch.setattr("mishear.reports.figures.drawing.draw_figures", lambda *_: {})
