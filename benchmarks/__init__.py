"""mishear beside its rivals. `make bench` runs it; it is not installed with the package."""
