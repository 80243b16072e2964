seed: 0
task: recognizer
data: sample
out: child
limit: 3
skip_bad: false
recognizer: parent/model.safetensors
eps: 0.0
attack: pgd
threat: null
steps: 3
step_size: null
adversary:
  ramp_share: 0.6667
  clean_share: 0.6
  validation_steps: 10
  collapse_rise: null
optimizer:
  name: adamw
  lr: 0.002
  warmup_share: 0.2
  hold_share: 0.0
  weight_decay: 0.05
  dropout: 0.2
  average: 0.0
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
  equalizer_db: 0.0
  masks: 2
  mask_bins: 15
  mask_frames: 15
loader:
  batch_size: 12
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
  max_epochs: 1
