# Parenza et al.'s evaluation at full size. docs/results.md has the commands and their cost.
recognizer:
  - deepspeech-librispeech-v2
  - runs/full-0/model.safetensors
  - runs/full-0.01/model.safetensors
  - runs/full-0.1/model.safetensors
  - runs/full-1/model.safetensors
  - runs/full-10/model.safetensors
data: librispeech/test-clean
attack: pgd
steps: 20
loader:
  batch_size: 64
  batch_seconds: 320.0
