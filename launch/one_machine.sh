#!/usr/bin/env bash
# Trains in several processes of this machine, as a job of several hosts would.
# `harp train` alone already uses every device of one machine.
#
#   launch/one_machine.sh 2 --flagfile=launch/smoke.cfg --workdir=runs/smoke
set -euo pipefail
count=${1:?give the number of processes}
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES:-$(seq -s, 0 $((count - 1)))}"

trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
for ((index = 0; index < count; index++)); do
  CUDA_VISIBLE_DEVICES=${gpus[index]:-} harp train "${@:2}" \
    --coordinator="127.0.0.1:$port" --num_processes="$count" --process_id="$index" &
done
for job in $(jobs -p); do wait "$job"; done
