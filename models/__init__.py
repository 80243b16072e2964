"""Recognisers, the pipeline that an attack sees, and model files."""
