# For a Hugging Face CTC model, these replace any recipe's own values, which would wipe out its pretraining.
optimizer:
  name: adamw
  lr: 2.0e-5
  warmup_share: 0.1
  hold_share: 0.0
  weight_decay: 0.01
  dropout: 0.1
loader:
  batch_size: 8
  batch_seconds: 40.0
