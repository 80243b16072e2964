seed: 0
recognizer:
- ds2-sample
data: sample
out: evaluate
limit: 1
split: test
eps:
- 0.0
- 0.3
attack: pgd
threat: relative-spectrogram
steps: 2
step_size: null
target: go
save_audio: true
loader:
  batch_size: 32
  batch_seconds: 120.0
  workers: 0
trainer:
  accelerator: auto
  devices: 1
  precision: 32-true
  benchmark: null
