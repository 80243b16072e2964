"""The jobs: typed functions that Python users call, and that the commands call too."""

from mishear.jobs.benchmarking.job import benchmark
from mishear.jobs.evaluation import evaluate
from mishear.jobs.recording_attack import Outcome, attack
from mishear.jobs.training import train
from mishear.jobs.transfer_run import transfer

__all__ = ["Outcome", "attack", "benchmark", "evaluate", "train", "transfer"]
