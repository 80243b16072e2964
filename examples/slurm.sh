#!/bin/bash
# A job that saves before its time limit, and queues itself again until it is done:
#   sbatch examples/slurm.sh train --config librispeech --data path/to/LibriSpeech --out runs/full
# Flags before the script's name override these lines. Keep one task for each GPU.
#SBATCH --job-name=mishear
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=5
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

srun --kill-on-bad-exit mishear "$@" --resume &
step=$!
# Only the time limit sends USR1, so a job that was cancelled or that failed stays ended.
trap 'kill -USR1 "$step"; wait "$step" || exec scontrol requeue "$SLURM_JOB_ID"; exit 0' USR1
wait "$step"
