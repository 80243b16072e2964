"""The LightningModules. Each works under any `Trainer`, and the jobs run the same ones."""

from mishear.lightning_modules.adversarial_training import AdversarialTraining
from mishear.lightning_modules.robustness_evaluation import RobustnessEvaluation
from mishear.lightning_modules.separation_chain_attack import SeparationChainAttack
from mishear.lightning_modules.separator_training import SeparatorTraining
from mishear.lightning_modules.training_settings import AdversaryConfig, ImitationConfig, OptimizerConfig
from mishear.lightning_modules.unlabelled_training import UnlabelledTraining

__all__ = [
    "AdversarialTraining",
    "AdversaryConfig",
    "ImitationConfig",
    "OptimizerConfig",
    "RobustnessEvaluation",
    "SeparationChainAttack",
    "SeparatorTraining",
    "UnlabelledTraining",
]
