#!/usr/bin/env bash
# Runs a jaxmem command on the GPUs of this host, in one process.
#
# usage: launch/gpu.sh [--print] [--gpus=0,1] -- COMMAND FLAGS...
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

gpus=""
parse "gpus" "$@"

# With the platform named, JAX fails on a GPU that it cannot use, but not where it sees none.
$print_only || nvidia-smi --list-gpus >&2 || fail "found no NVIDIA GPU, so nothing was started"
launch env JAX_PLATFORMS=cuda,cpu ${gpus:+"CUDA_VISIBLE_DEVICES=$gpus"} \
  jaxmem "$command" "${flags[@]}"
