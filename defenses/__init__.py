"""Transformations of audio: defences in front of a model, and channels that attacked audio may have to survive."""
