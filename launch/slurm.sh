#!/usr/bin/env bash
# Submits a jaxmem command as a Slurm job. Training has a process for each GPU, and saves two minutes
# before its time is up or when preempted; a requeued or resubmitted job goes on from there. Any
# other command has one process, on one node. --cpus and --memory are for each GPU.
#
# usage: launch/slurm.sh [--print] [--nodes=1] [--gpus=8] [--cpus=8] [--memory=32G] \
#          [--time=04:00:00] [--partition=NAME] -- COMMAND FLAGS...
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

nodes=1 gpus=8 cpus=8 memory=32G time=04:00:00 partition=""
parse "nodes gpus cpus memory time partition" "$@"
for count in "$nodes" "$gpus" "$cpus"; do
  [[ $count =~ ^[1-9][0-9]*$ ]] || fail "--nodes, --gpus and --cpus take a count"
done

if [[ $command == train ]]; then
  tasks=$gpus flags=(--distributed "${flags[@]}")
else
  ((nodes == 1)) || fail "only train runs on several nodes"
  tasks=1 cpus=$((cpus * gpus))
fi

# The first stops a job that has no GPU. Some versions of srun do not inherit the processors.
job="nvidia-smi --list-gpus && $(quoted srun --cpus-per-task="$cpus" \
  env JAX_PLATFORMS=cuda,cpu jaxmem "$command" "${flags[@]}")"
launch sbatch --job-name=jaxmem --nodes="$nodes" --ntasks-per-node="$tasks" \
  --gpus-per-node="$gpus" --cpus-per-task="$cpus" --mem-per-gpu="$memory" --time="$time" \
  ${partition:+"--partition=$partition"} --requeue --signal=TERM@120 --wrap="$job"
