# The training step: gw_sync beside the same work done apart, and the trainer's accuracy.
# shellcheck shell=bash disable=SC2154

all_tables+=(requests overlap stragglers tensors)

# sync_rows PLACE BENCHMARK [ARGUMENT...]
sync_rows() {
  if can_run_on "$1"; then
    run_on "$1" "$build/tests/bench_$2" "${@:3}" | sed "s/^/| $(label_of "$1") /"
  fi
}

table_requests() {
  heading "A gw_iallreduce of 1 MB that is left alone, over the blocking call (links are emulated)" \
    Hosts Options Blocking "The caller sleeps" "The caller computes"
  for place in shared 2x1@10 2x1@1; do
    sync_rows $place requests codec=none
    sync_rows $place requests codec=drive
  done
}

table_overlap() {
  heading "A backward pass of 50 layers, 25600000 floats in all (links are emulated)" \
    Hosts Options Computation Exchange "Both at once" "Of that, waiting" "Over their sum"
  sync_rows 2x1@0.1 overlap codec=1bit
}

table_stragglers() {
  heading "Steps per second, with 5 ms of computation and one random rank stalling in each" \
    Hosts Stall "Staleness 0" "Staleness 1" "Staleness 4"
  sync_rows shared stragglers
}

table_tensors() {
  heading "A million floats, whole and in pieces (links are emulated)" \
    Hosts Options "1 tensor" "1000, end to end" "1000, apart"
  for place in shared 2x1@10 2x1@1; do
    sync_rows $place tensors codec=none codec=1bit
  done
}

# Not among the default tables: a run takes half a minute, and needs dataset-fashion-mnist.
# BENCH_RUNS holds the trainer's arguments for each row, with "|" between rows. BENCH_RANKS and
# BENCH_SEEDS are lists with blanks.
table_accuracy() {
  local rows="codec=none|codec=4bit|codec=1bit|codec=drive|staleness=1|staleness=4"
  local runs run words ranks seed output scores
  rows+="|staleness=1 lookahead=off|period=30"
  IFS='|' read -ra runs <<<"${BENCH_RUNS:-$rows}"

  heading "Test accuracy on Fashion-MNIST, in percent" \
    Arguments Ranks "Seeds ${BENCH_SEEDS:-0}" Mean "Bytes sent per step"
  for ranks in ${BENCH_RANKS:-2}; do
    for run in "${runs[@]}"; do
      read -ra words <<<"$run"
      scores=()
      for seed in ${BENCH_SEEDS:-0}; do
        output=$(mpirun -np "$ranks" "$build/examples/train" --seed "$seed" "${words[@]}" </dev/null)
        [[ $output =~ ([0-9]+)" per step, ".*"test accuracy "([0-9.]+)% ]]
        scores+=("${BASH_REMATCH[2]}")
      done
      echo "| \`$run\` | $ranks | ${scores[*]} | $(mean "${scores[@]}") | ${BASH_REMATCH[1]} |"
    done
  done
}

mean() {
  printf '%s\n' "$@" | LC_ALL=C awk '{ sum += $1 } END { printf "%.2f", sum / NR }'
}
