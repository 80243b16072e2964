"""Beam search for CTC models, with an optional word n-gram model."""

from mishear.models.beam_search.search import BeamSearch

__all__ = ["BeamSearch"]
