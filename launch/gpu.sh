#!/usr/bin/env bash
# Trains on the GPUs of this host, in one process.
#
# usage: launch/gpu.sh [--print] [--gpus=0,1] -- --config=CONFIG --workdir=DIR
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

gpus=""
parse "gpus" "$@"

# Naming the platform makes a missing driver an error, where JAX would fall back to the CPU.
launch env JAX_PLATFORMS=cuda,cpu ${gpus:+"CUDA_VISIBLE_DEVICES=$gpus"} \
  jaxmem train "${train_flags[@]}"
