# The dual-path separator, for a GPU. What is not set here comes from the recipe `separator`.
task: separator
network:
  family: dual-path
  channels: 64
  hidden_channels: 128
  blocks: 6
mixing:
  batch_size: 48
optimizer:
  lr: 0.004
  warmup_share: 0.03
