"""Adversarial training and robustness evaluation under a Lightning Trainer."""
