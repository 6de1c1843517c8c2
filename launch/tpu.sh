#!/usr/bin/env bash
# Installs jaxmem on every worker of a Cloud TPU VM that exists already, and starts a command there.
# That outlives the connection, and writes to ~/jaxmem.log. Give training a gs:// workdir, which
# outlasts preemption. Any other command needs a TPU with one worker.
#
# usage: launch/tpu.sh [--print] --name=TPU --zone=ZONE --source=SOURCE [--python='>=3.11,<3.15'] \
#          -- COMMAND FLAGS...
#
# SOURCE is a URL that the workers can install jaxmem from, such as git+https://... or file://...
# --python is a version or a program. uv fetches a version that a worker lacks.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

name="" zone="" source="" python=">=3.11,<3.15"
parse "name zone source python" "$@"
[[ $name && $zone && $source ]] || fail "give --name, --zone and --source"
[[ $command != train ]] || flags=(--distributed "${flags[@]}")

uv=jaxmem-uv/bin/uv
tool="python3 -m pip install --quiet --upgrade --target=jaxmem-uv uv"
create=$(quoted $uv venv --allow-existing --python="$python" jaxmem-env)
install=$(quoted $uv pip install --quiet --python=jaxmem-env "jaxmem[tpu] @ $source")
start=$(quoted setsid --fork env JAX_PLATFORMS=tpu,cpu jaxmem-env/bin/jaxmem "$command" "${flags[@]}")
launch gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all \
  --command="$tool && $create && $install && </dev/null >>jaxmem.log 2>&1 $start"
