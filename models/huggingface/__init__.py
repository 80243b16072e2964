"""Recognisers from `transformers`, differentiable down to the waveform."""
