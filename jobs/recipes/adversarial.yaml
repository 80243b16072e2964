# Parenza et al.'s protocol: 15 epochs on PGD examples, with eps rising from 0 over the first 10.
# The other values were chosen on AN4's validation speakers. Every other recipe and config file starts from these.
eps: 0.1
attack: pgd
adversary:
  ramp_share: 0.6667
  clean_share: 0.6
optimizer:
  name: muon
  lr: 0.002
  hold_share: 0.4
  weight_decay: 0.2
  dropout: 0.1
network:
  conv_channels: 8
  rnn_layers: 3
  hidden_size: 160
  magnitude_gain: 100.0
augment:
  speed: 0.12
  gain_db: 10.0
  equalizer_db: 6.0
  masks: 1
loader:
  batch_size: 12
trainer:
  max_epochs: 15
  gradient_clip_val: 1.0
