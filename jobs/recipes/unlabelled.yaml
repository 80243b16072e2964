# Hardening without transcripts: the model learns to give, under attack, what its frozen original gives on clean audio.
task: unlabelled
eps: 0.1
attack: pgd
adversary:
  ramp_share: 0.15
  clean_share: 0.4
optimizer:
  name: adamw
  lr: 0.0001
  warmup_share: 0.05
  hold_share: 0.3
  weight_decay: 0.0
augment:
  speed: 0.12
  gain_db: 10.0
  equalizer_db: 6.0
trainer:
  max_epochs: 5
  gradient_clip_val: 1.0
