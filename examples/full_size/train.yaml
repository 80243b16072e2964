# Parenza et al.'s training at full size, after `--config librispeech`. docs/results.md has the commands and their cost.
recognizer: deepspeech-librispeech-v2
# The paper samples its training data from test-clean, which would spoil the test.
data: librispeech/train-clean-100
validation: librispeech/dev-clean
trainer:
  max_epochs: 15
  check_val_every_n_epoch: 15 # keeps the last weights, as the paper does
