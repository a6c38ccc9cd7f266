# The UCX transport beside that of MPI.
# shellcheck shell=bash disable=SC2154

all_tables+=(transports)

table_transports() {
  heading "An allreduce on each transport (links are emulated)" \
    Hosts Size Options MPI UCX "Speed of UCX"
  for place in 2x1@1 2x1@10; do
    if can_run_on $place; then
      run_on $place "$build/tests/bench_transports" "$(label_of $place)"
    fi
  done
}
