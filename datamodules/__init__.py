"""Corpora, and their batching by length."""
