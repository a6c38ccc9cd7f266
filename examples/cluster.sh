#!/bin/sh
# Checks the placement and the network, and then trains: cluster.sh HOSTS PROGRAM [ARGUMENT...]
set -eu
hosts=$1
shift

export GRADWEAVE_OPTIONS="timeout=5min, link=10Gbit"
launch() { mpirun --host "$hosts" --bind-to none -x PATH -x GRADWEAVE_OPTIONS "$@"; }

launch gradweave topo
launch gradweave bench --sizes 4MiB --codecs none,drive --repeats 3
launch "$@"
