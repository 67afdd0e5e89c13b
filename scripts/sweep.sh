#!/usr/bin/env bash
# Sweeps CQL's weight and learning rate on one dataset, then writes a report. Further arguments go to the sweep:
#   scripts/sweep.sh d4rl:hopper-medium-v2 --steps 10000
set -euo pipefail
data=${1:?the dataset}
shift

jaxrl-offline sweep cql --data "$data" --seeds 0 1 2 --holdout 0.2 --out runs/sweep \
    --grid cql-weight=1,5,10 --grid critic-lr=1e-4,3e-4 "$@" || [ $? -eq 1 ]  # 1: some run diverged
jaxrl-offline table runs/sweep --html runs/sweep/report.html
