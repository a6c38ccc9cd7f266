# A StarPU program's step, beside its computation and its exchange alone.
# shellcheck shell=bash disable=SC2154

all_tables+=(starpu)

table_starpu() {
  local folder policy
  heading "A step of the tiled model on $(label_of 2x1@1), a core each (links are emulated)" \
    Scheduler Computation Exchange "Blocking calls" gw_starpu_allreduce "Share of the first two"
  can_run_on 2x1@1 || return 0
  folder=$(mktemp -d)
  for policy in ${BENCH_SCHEDULERS:-lws eager dmda prio}; do
    # StarPU keeps files for each host's name.
    run_on 2x1@1 env STARPU_HOME="$folder" STARPU_SCHED="$policy" OPENBLAS_NUM_THREADS=1 \
      "$build/tests/bench_starpu"
  done
  rm -rf "$folder"
}
