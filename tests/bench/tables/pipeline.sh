# Pipelines: idle time beside theory, and a step beside blocking MPI calls.
# shellcheck shell=bash disable=SC2154

all_tables+=(pipeline_idle pipeline_overlap)

table_pipeline_idle() {
  heading "Idle time of 16 micro-batches (the passes sleep)" \
    Schedule "Stages on ranks" "Idle share" "In theory" "Idle time" "Activations held"
  mpirun -np 4 "$build/tests/bench_pipeline_idle" </dev/null
}

table_pipeline_overlap() {
  heading "A 1F1B step when a transfer takes half a pass (links are emulated)" \
    Hosts Pass "Transfers by" Step "Speed over Send and Recv" "Speed over Sendrecv"
  if can_run_on 2x1@1; then
    run_on 2x1@1 "$build/tests/bench_pipeline_overlap" "$(label_of 2x1@1)"
  fi
}
