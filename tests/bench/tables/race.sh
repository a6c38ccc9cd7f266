# The trainer's accuracy against wall time, with each codec.
# shellcheck shell=bash disable=SC2154

# Not among the default tables: it takes minutes, and needs dataset-fashion-mnist and gnuplot.
# BENCH_RUNS holds the trainer's options for each row, with "|" between rows.
table_race() {
  local rows="codec=none|codec=bf16|codec=4bit|codec=1bit|codec=topk momentum=0.9|codec=drive"
  local runs run words logs=$build/race seconds accuracy
  IFS='|' read -ra runs <<<"${BENCH_RUNS:-$rows}"
  can_run_on 2x1@1 || return 0

  rm -rf "$logs"
  mkdir "$logs"
  heading "Training on $(label_of 2x1@1) (links are emulated); the plot is in $build/race.svg" \
    Options "Training time" "Test accuracy"
  for run in "${runs[@]}"; do
    read -ra words <<<"$run"
    run_on 2x1@1 "$build/examples/train" --report-every 128 --log "$logs/log" "${words[@]}" >/dev/null
    IFS=, read -r _ seconds _ accuracy < <(tail -n 1 "$logs/log")
    LC_ALL=C printf "| \`%s\` | %.1f s | %.2f%% |\n" "$run" "$seconds" "$accuracy"
    # To gnuplot each run is a block, whose first line has its title.
    { echo "\"$run\"" && tail -n +2 "$logs/log" && printf '\n\n'; } >>"$logs/all"
    rm "$logs/log"
  done
  gnuplot -c "$here/tables/race.gnuplot" "$logs/all" "${#runs[@]}" >"$build/race.svg"
}
