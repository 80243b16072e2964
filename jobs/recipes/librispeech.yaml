# The paper's full-size model, for a GPU. Add `--recognizer deepspeech-librispeech-v2` to start, as the paper does,
# from the released weights.
eps: 0.1
adversary:
  clean_share: 0.0
optimizer:
  name: adamw
  lr: 0.00015
  warmup_share: 0.02
  hold_share: 0.0
  weight_decay: 0.00001
  dropout: 0.0
network:
  conv_channels: 32
  rnn_layers: 5
  hidden_size: 1024
  magnitude_gain: 1.0
loader:
  batch_size: 64
  batch_seconds: 320.0
  workers: 4
trainer:
  precision: 16-mixed
