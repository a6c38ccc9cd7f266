# Pipelines: idle time beside theory, and a step beside blocking MPI calls.
# shellcheck shell=bash disable=SC2154

all_tables+=(pipeline_idle pipeline_overlap)

table_pipeline_idle() {
  heading "Idle time of 16 micro-batches (the passes sleep)" \
    Schedule "Stages on ranks" "Idle share" "In theory" "Idle time" "Activations held"
  mpirun -np 4 "$build/tests/bench_pipeline_idle" </dev/null
}

table_pipeline_overlap() {
  heading "1F1B on $(label_of 2x1@1), where a transfer takes half a pass (links are emulated)" \
    Passes "One pass" Gradweave "MPI_Send and MPI_Recv" MPI_Sendrecv
  if can_run_on 2x1@1; then
    run_on 2x1@1 "$build/tests/bench_pipeline_overlap"
  fi
}
