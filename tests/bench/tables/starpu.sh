# A StarPU program's step, beside its computation and its exchange alone.
# shellcheck shell=bash disable=SC2154

all_tables+=(starpu)

table_starpu() {
  local folder run
  heading "A step of the tiled model on $(label_of 2x1@1), a core each (links are emulated)" \
    "A tile's side" Scheduler Computation Exchange Both "Share of their sum"
  can_run_on 2x1@1 || return 0
  folder=$(mktemp -d)
  # Computation grows with the cube of the side, and the exchange with its square.
  for run in 512:{lws,eager,dmda} 256:lws; do
    # StarPU keeps files for each host's name.
    run_on 2x1@1 env STARPU_HOME="$folder" STARPU_SCHED="${run#*:}" OPENBLAS_NUM_THREADS=1 \
      "$build/tests/bench_starpu" "${run%:*}"
  done
  rm -rf "$folder"
}
