#!/usr/bin/env bash
# Trains or fine-tunes HARP on the inputs of a flagfile, then compares it with the optimum on the test split.
#
#   launch/train_and_evaluate.sh launch/geant.cfg runs/geant [flags for harp train]
set -euo pipefail
flagfile=${1:?give a flagfile} workdir=${2:?give a workdir}

harp train --flagfile="$flagfile" --workdir="$workdir" "${@:3}"
harp evaluate --flagfile="$flagfile" --checkpoint="$workdir" --method=harp,auto,ecmp \
  --out="$workdir/test.csv"
