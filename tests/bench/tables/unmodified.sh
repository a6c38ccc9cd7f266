# Plain MPI programs under `gradweave run`.
# shellcheck shell=bash disable=SC2154

all_tables+=(unmodified unmodified_accuracy)

# unmodified_row PLACE CODEC COUNT
unmodified_row() {
  if can_run_on "$1"; then
    printf '| %s | %s | %s | ' "$(label_of "$1")" "$2" "$3"
    run_on "$1" "$gradweave" run --options "codec=$2" "$build/tests/bench_unmodified" "$3"
  fi
}

table_unmodified() {
  heading "MPI_Allreduce under gradweave run (links are emulated)" \
    Hosts Codec Floats MPI Served "Speed over MPI"
  unmodified_row 2x2@1 none "$count"
  unmodified_row 2x1@1 drive "$count"
  unmodified_row shared none "$count"
  # The least that is served by default.
  for place in shared 2x1@10 2x2@1; do
    unmodified_row $place none 65536
  done

  echo
  heading "A call that is passed on" "Because it is" MPI "Under gradweave run" Cost
  printf '| small | '
  mpirun -np 1 "$gradweave" run "$build/tests/bench_unmodified" </dev/null
  printf '| on one rank, which is the last check | '
  mpirun -np 1 "$gradweave" run --min-size 0 "$build/tests/bench_unmodified" </dev/null
}

table_unmodified_accuracy() {
  local codec seed scores

  heading "Test accuracy of examples/fashion/plain.c under gradweave run, in percent" \
    Options "Seeds ${BENCH_SEEDS:-0}" Mean
  for codec in none drive; do
    scores=()
    for seed in ${BENCH_SEEDS:-0}; do
      [[ $(run_on shared "$gradweave" run --options codec=$codec "$build/examples/train_plain" \
        --seed "$seed") =~ "test accuracy "([0-9.]+)% ]]
      scores+=("${BASH_REMATCH[1]}")
    done
    echo "| \`codec=$codec\` | ${scores[*]} | $(mean "${scores[@]}") |"
  done
}
