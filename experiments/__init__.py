"""The runs behind docs/results.md. Not installed."""
