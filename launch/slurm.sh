#!/usr/bin/env bash
# Trains with one task for each GPU. A job that is requeued resumes from its last checkpoint.
#
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 launch/slurm.sh \
#     --flagfile=launch/geant.cfg --workdir=runs/geant
#
#SBATCH --job-name=harp
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

exec srun --kill-on-bad-exit=1 harp train --distributed "$@"
