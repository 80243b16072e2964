seed: 0
task: recognizer
data: sample
out: averaged
limit: 2
skip_bad: false
recognizer: null
eps: 0.1
attack: pgd
threat: null
steps: 1
step_size: null
adversary:
  ramp_share: 0.6667
  clean_share: 0.6
  validation_steps: 1
  collapse_rise: null
optimizer:
  name: muon
  lr: 0.05
  warmup_share: 0.1
  hold_share: 0.4
  weight_decay: 0.2
  dropout: 0.1
  average: 0.9
network:
  conv_channels: 1
  rnn_type: lstm
  rnn_layers: 1
  hidden_size: 2
  bidirectional: true
  lookahead: 20
  magnitude_gain: 100.0
  labels: '_''ABCDEFGHIJKLMNOPQRSTUVWXYZ '
augment:
  speed: 0.12
  gain_db: 10.0
  equalizer_db: 6.0
  masks: 1
  mask_bins: 15
  mask_frames: 15
loader:
  batch_size: 1
  batch_seconds: 120.0
  workers: 0
validation: null
save_minutes: 10.0
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: 32-true
  max_steps: -1
  limit_train_batches: null
  limit_val_batches: null
  check_val_every_n_epoch: 1
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  gradient_clip_algorithm: null
  benchmark: null
  detect_anomaly: false
  max_epochs: 2
