#!/usr/bin/env bash
# Trains on every host of a Cloud TPU pod. Each needs harp_jax and jax[tpu] installed, and the data
# at the same paths. The workdir is on the host that JAX numbers 0.
#
#   launch/tpu_pod.sh NAME ZONE --topology=sndlib/germany50 --demands=gravity --workdir=runs/pod
set -euo pipefail
name=${1:?give the name of the pod} zone=${2:?give its zone}

exec gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all \
  --command="PATH=\$PATH:~/.local/bin harp train --distributed $(printf '%q ' "${@:3}")"
