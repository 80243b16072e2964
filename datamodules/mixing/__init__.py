"""Mixtures of speakers: stored, made from a recipe, or drawn afresh."""
