# The hook on fully_shard models: its speed beside FSDP's own exchange, and its loss beside DDP's.
# shellcheck shell=bash disable=SC2154

all_tables+=(sharded)

table_sharded() {
  local place
  have_torch sharded || return 0
  heading "A step of 8 sharded layers of 1,024 x 1,024 (links are emulated)" \
    Hosts Sharding PyTorch "\`codec=none\`" "\`codec=drive bits=2\`" "Its speed over PyTorch"
  for place in ${BENCH_PLACES:-2x1@1 2x2@1}; do
    can_run_on "$place" || continue
    run_torch_on "$place" sharded_steps.py "${BENCH_ROUNDS:-5}" "${place%%x*}" \
      "$(label_of "$place")"
  done
}

# It takes some minutes for each of BENCH_RUNS, so it is not among the default tables.
table_sharded_loss() {
  local runs run layout seed losses mean first
  IFS='|' read -ra runs <<<"${BENCH_RUNS:-codec=drive bits=2|codec=drive}"
  have_torch sharded_loss || return 0
  heading "The transformer's held-out loss on ${BENCH_RANKS:-4} ranks" \
    Options Layout "By seed" Mean "Over the first layout"
  for run in "${runs[@]}"; do
    first=
    for layout in ${BENCH_LAYOUTS:-ddp full hybrid}; do
      losses=
      for seed in ${BENCH_SEEDS:-1 2 3}; do
        losses+=${losses:+, }$(OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo \
          mpirun -np "${BENCH_RANKS:-4}" "$python" "$here/sharded_loss.py" \
          "$layout" "$seed" "${BENCH_STEPS:-1500}" "$run" </dev/null)
      done
      mean=$(jq -n "[$losses] | add / length")
      first=${first:-$mean}
      LC_ALL=C printf "| \`%s\` | %s | %s | %.4f | %+.2f%% |\n" "$run" "$layout" "$losses" "$mean" \
        "$(jq -n "100 * ($mean / $first - 1)")"
    done
  done
}
