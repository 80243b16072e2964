# `unlabelled` for Whisper-tiny, sized for a GPU. Its values have not been tuned.
task: unlabelled
eps: 0.15
attack: momentum
adversary:
  clean_share: 0.5
  validation_steps: 5
optimizer:
  name: muon
  lr: 0.0003
  average: 0.99
windows:
  batch_size: 32
  steps_per_epoch: 500
trainer:
  max_epochs: 5
  precision: bf16-mixed
