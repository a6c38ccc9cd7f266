# Language models under each way of averaging: examples/transformer.py, and a fine-tuning.
# shellcheck shell=bash disable=SC2154

# These take from 10 to 30 minutes each, so they are not among the default tables.
# BENCH_RUNS holds the methods, with "|" between them. The first is what the others are measured by.
# BENCH_PYTHON has a recent PyTorch, transformers and gradweave; without it, they are installed.

find_python() {
  local venv=$build/venv root=$here/../..
  python=${BENCH_PYTHON:-$venv/bin/python}
  [[ -z ${BENCH_PYTHON:-} ]] || return 0
  if [[ ! -e $venv/complete ]]; then
    python3 -m venv --clear "$venv"
    "$root/.ci/torch" "$venv/bin/pip" "$venv"
    "$venv/bin/pip" install --quiet --no-warn-conflicts transformers
    touch "$venv/complete"
  fi >&2
  "$venv/bin/pip" install --quiet --no-warn-conflicts "$root" >&2
}

# Prints the cells of a run's output: its seconds, its loss, and its bits if it counted them.
last_report() {
  awk '/^#/ { bits = $2; next } { seconds = $2; loss = $3 } END { print seconds, loss, bits }' "$1"
}

# Held-out loss against wall time.
table_transformer() {
  local methods="ddp|fp16|powersgd|postlocal|codec=drive|codec=drive bits=2"
  methods+="|staleness=1 codec=drive bits=2|period=30 codec=drive bits=2"
  local runs run gbits logs=$build/transformer seconds loss bits cells
  IFS='|' read -ra runs <<<"${BENCH_RUNS:-$methods}"
  can_run_on 2x1@1 || return 0
  find_python

  rm -rf "$logs"
  mkdir "$logs"
  heading "The transformer on two hosts (links are emulated); the plot is in $logs.svg" \
    Method "Seconds at 100 Mbit" "At 1 Gbit" "Held-out loss" "Bits a value and step"
  for run in "${runs[@]}"; do
    cells=
    for gbits in 0.1 1; do
      run_on "2x1@$gbits" env GLOO_SOCKET_IFNAME=eth0 \
        "$python" "$here/../../examples/transformer.py" "$run" >"$logs/log"
      read -r seconds loss bits < <(last_report "$logs/log")
      cells+=" $seconds |"
      # To gnuplot each run is a block, whose first line has its title.
      { echo "\"$run\"" && cat "$logs/log" && printf '\n\n'; } >>"$logs/$gbits"
    done
    echo "| \`$run\` |$cells $loss | $bits |"
  done
  gnuplot -c "$here/tables/transformer.gnuplot" "$logs" "${#runs[@]}" >"$logs.svg"
}

# The final loss in shared memory, on BENCH_RANKS ranks, for each of BENCH_SEEDS.
table_transformer_loss() {
  local methods="ddp|codec=drive|codec=drive bits=2|staleness=1"
  methods+="|staleness=1 codec=drive bits=2|period=30 codec=drive bits=2"
  local runs run ranks seed log=$build/transformer.log loss bits losses mean first
  IFS='|' read -ra runs <<<"${BENCH_RUNS:-$methods}"
  find_python

  heading "The transformer's held-out loss" \
    Method Ranks "By seed" Mean "Over the first" "Bits a value and step"
  for ranks in ${BENCH_RANKS:-2}; do
    first=
    for run in "${runs[@]}"; do
      losses=
      for seed in ${BENCH_SEEDS:-1 2 3}; do
        mpirun -np "$ranks" "$python" "$here/../../examples/transformer.py" \
          --seed "$seed" --report 1500 "$run" >"$log" </dev/null
        read -r _ loss bits < <(last_report "$log")
        losses+=${losses:+, }$loss
      done
      mean=$(jq -n "[$losses] | add / length")
      first=${first:-$mean}
      LC_ALL=C printf "| \`%s\` | %d | %s | %.4f | %+.2f%% | %s |\n" "$run" "$ranks" "$losses" \
        "$mean" "$(jq -n "100 * ($mean / $first - 1)")" "$bits"
    done
  done
}

table_finetune() {
  local runs
  IFS='|' read -ra runs <<<"${BENCH_RUNS:-ddp|codec=drive|codec=drive bits=2|codec=8bit}"
  find_python

  heading "Fine-tuning distilgpt2 on two ranks" \
    Method "Held-out loss" "Share of the first's fall" "Bits a value and step"
  run_on shared "$python" "$here/finetune.py" "${runs[@]}"
}
