# A small separator, trained on fresh mixtures of single speakers. convtasnet-small comes from it.
task: separator
optimizer:
  name: muon
  lr: 0.002
  warmup_share: 0.016
  hold_share: 0.25
  weight_decay: 0.1
trainer:
  max_epochs: 20
  gradient_clip_val: 1.0
