# Ordinary training of a small DeepSpeech2 from scratch. On AN4 this makes ds2-an4.
eps: 0.0
optimizer:
  name: adamw
  lr: 0.002
  warmup_share: 0.2
  hold_share: 0.0
  weight_decay: 0.05
  dropout: 0.2
augment:
  speed: 0.12
  gain_db: 10.0
  equalizer_db: 0.0
  masks: 2
loader:
  batch_size: 12
trainer:
  max_epochs: 60
