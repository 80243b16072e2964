# `unlabelled` for wav2vec2-base against any quiet sound, sized for a GPU. Its values have not been tuned.
task: unlabelled
threat: snr
eps: 38.0
attack: momentum
freeze: nothing
adversary:
  clean_share: 0.5
  validation_steps: 5
optimizer:
  name: adamw
  lr: 0.00005
windows:
  seconds: 16.0
  batch_size: 12
  steps_per_epoch: 400
  short_share: 0.2
  reversed_share: 0.0
trainer:
  max_epochs: 1
  precision: bf16-mixed
