# Reduce, scatter and alltoall beside those of MPI.
# shellcheck shell=bash disable=SC2154

all_tables+=(collectives)

table_collectives() {
  heading "Other collectives (links are emulated)" Hosts Call Size MPI Gradweave Speed
  for place in shared 2x1@1 2x2@1; do
    if can_run_on $place; then
      run_on $place "$build/tests/bench_collectives" "$(label_of $place)"
    fi
  done
}
