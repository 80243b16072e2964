# Hardening Whisper-small on one GPU of 40 GB or more. This has not been run.
#   mishear train --config unlabelled-whisper --config examples/full_size/whisper-small.yaml --out runs/small --resume
recognizer: openai/whisper-small
data: librispeech/train-clean-100
optimizer:
  lr: 0.00015 # its layers are twice as wide as Whisper-tiny's
windows:
  batch_size: 8
  steps_per_epoch: 2000
trainer:
  accumulate_grad_batches: 4
