# Wong et al.'s fast adversarial training: one step of 1.25 eps from a random start.
steps: 1
adversary:
  ramp_share: 0.3
  clean_share: 0.0
  collapse_rise: 0.15
trainer:
  max_epochs: 15
  check_val_every_n_epoch: 3
