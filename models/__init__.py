"""Recognisers, separators, the pipeline that joins them, and their files."""

from mishear.models.catalog import load_recognizer as load
from mishear.models.catalog import load_separator
from mishear.models.ctc_module import CtcModule
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Recognizer
from mishear.models.separator import Separator

__all__ = ["CtcModule", "Pipeline", "Recognizer", "Separator", "load", "load_separator"]
