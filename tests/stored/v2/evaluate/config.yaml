seed: 0
recognizer:
- ds2-sample
separator: convtasnet-small
separator_rate: null
data: sample
out: evaluate
limit: 1
split: test
max_seconds: null
librispeech: null
noise: null
noise_snr: 10.0
mix_rate: null
eps:
- 0.0
- .inf
attack: adam
threat: unbounded
steps: 2
step_size: null
target: null
objective: null
penalty: l2
penalty_weight: 3.0
stop_early: true
enough_snr: null
save_audio: false
loader:
  batch_size: 32
  batch_seconds: 120.0
  workers: 0
trainer:
  accelerator: auto
  devices: 1
  precision: 32-true
  benchmark: null
