#!/bin/sh
# Checks the placement and the network, and then trains: cluster.sh HOSTS PROGRAM [ARGUMENT...]
set -eu
hosts=$1
shift

export GRADWEAVE_OPTIONS="timeout=5min, link=10Gbit"
ranks=$(echo "$hosts" | awk -v RS=, -F: '{ n += $2 ? $2 : 1 } END { print n }')
launch() {
  "${MPIRUN:-mpirun}" -n "$ranks" --host "$hosts" --bind-to none \
    env PATH="$PATH" GRADWEAVE_OPTIONS="$GRADWEAVE_OPTIONS" "$@"
}

launch gradweave topo
launch gradweave bench --sizes 4MiB --codecs none,drive --repeats 3
launch "$@"
