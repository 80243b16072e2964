"""Benchmarks ranked in one table."""
