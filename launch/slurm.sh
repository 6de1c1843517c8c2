#!/usr/bin/env bash
# Submits a Slurm job with one process for each GPU. It saves two minutes before its time is up or
# when preempted; a requeued or resubmitted job goes on from there.
#
# usage: launch/slurm.sh [--print] [--nodes=1] [--gpus=8] [--time=04:00:00] [--partition=NAME] \
#          -- --config=CONFIG --workdir=DIR
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

nodes=1 gpus=8 time=04:00:00 partition=""
parse "nodes gpus time partition" "$@"
[[ $nodes =~ ^[1-9][0-9]*$ && $gpus =~ ^[1-9][0-9]*$ ]] || fail "--nodes and --gpus take a count"

launch sbatch --job-name=jaxmem --nodes="$nodes" --ntasks-per-node="$gpus" --gpus-per-node="$gpus" \
  --time="$time" ${partition:+"--partition=$partition"} --requeue --signal=TERM@120 \
  --wrap="$(quoted srun env JAX_PLATFORMS=cuda,cpu jaxmem train --distributed "${train_flags[@]}")"
