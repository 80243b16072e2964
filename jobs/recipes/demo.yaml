# The paper's protocol, cut down to about a minute on two CPU cores for ds2-sample on the bundled speech.
eps: 0.3
steps: 2
adversary:
  ramp_share: 0.3
  clean_share: 0.0
  validation_steps: 5
optimizer:
  lr: 0.002
  weight_decay: 0.1
  dropout: 0.0
augment:
  speed: 0.0
  gain_db: 0.0
  equalizer_db: 0.0
  masks: 0
trainer:
  max_epochs: 6
