#!/usr/bin/env bash
# Trains the packaged weights for both objectives, or those named, and puts them in the package.
#
#   launch/pretrain.sh runs/pretrain [mlu] [max_flow]
set -euo pipefail
folder=${1:?give a folder for the workdirs}
objectives=("${@:2}")
[[ ${#objectives[@]} -gt 0 ]] || objectives=(mlu max_flow)

for objective in "${objectives[@]}"; do
  harp train --corpus --from_scratch --objective="$objective" --workdir="$folder/$objective" \
    --steps=8000 --batch_size=16 --learning_rate=0.008 --validate_every=500
  cp "$folder/$objective/model.npz" "$(python -c "import harp_jax; print(harp_jax.packaged('$objective'))")"
done
