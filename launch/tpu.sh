#!/usr/bin/env bash
# Installs jaxmem on every worker of a Cloud TPU VM that exists already, and trains there. Put the
# workdir on a disk that all workers mount, and that outlasts preemption.
#
# usage: launch/tpu.sh [--print] --name=TPU --zone=ZONE --source=SOURCE [--python=python3.11] \
#          -- --config=CONFIG --workdir=DIR
#
# SOURCE is a URL that the workers' pip can install jaxmem from, such as git+https://... or file://...
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

name="" zone="" source="" python=python3.11
parse "name zone source python" "$@"
[[ $name && $zone && $source ]] || fail "give --name, --zone and --source"

create=$(quoted "$python" -m venv jaxmem-env)
install=$(quoted jaxmem-env/bin/pip install --quiet "jaxmem[tpu] @ $source")
train=$(quoted jaxmem-env/bin/jaxmem train --distributed "${train_flags[@]}")
launch gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all \
  --command="$create && $install && exec $train"
