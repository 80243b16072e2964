# One hardened model for each training budget of the paper, and for 0.3:
#   wandb sweep --project mishear examples/wandb_sweep.yaml
#   wandb agent ENTITY/mishear/SWEEP_ID      # once for each GPU
method: grid
program: mishear
metric:
  name: val/attacked_wer  # each model is validated at its own eps; compare them with `mishear evaluate`
  goal: minimize
parameters:
  eps:
    values: [0.01, 0.1, 0.3, 1, 10]
  recognizer:
    value: ds2-an4
  data:
    value: an4
# The shell gives each run a folder of its own.
command:
  - sh
  - -c
  - exec mishear train --wandb "$WANDB_PROJECT" --out "runs/sweep/$WANDB_RUN_ID" "$@"
  - sh
  - ${args}
