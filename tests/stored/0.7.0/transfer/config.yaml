seed: 0
run: auto
recognizer:
- ds2-sample
separator: null
separator_rate: null
defense: null
beam: null
lm: null
lm_weight: 0.5
word_bonus: 1.0
survive: null
out: transfer
loader:
  batch_size: 32
  batch_seconds: 120.0
  workers: 0
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: 32-true
  benchmark: null
