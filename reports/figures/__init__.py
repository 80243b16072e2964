"""Curves, spectrograms and waveforms."""
