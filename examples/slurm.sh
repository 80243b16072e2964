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
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

srun --kill-on-bad-exit mishear "$@" --resume
status=$?

# Only the time limit sends USR1, so a job that was cancelled or that failed stays ended.
if [ "$status" -eq $((128 + $(kill -l USR1))) ]; then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
