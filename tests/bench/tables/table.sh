# gw_table beside HeterComm's scheme, as it grows, and as it evicts.
# shellcheck shell=bash disable=SC2154

all_tables+=(table shard eviction)

table_table() {
  heading "Pull plus push of 65536 keys a rank out of a million, dim 32, SGD (links are emulated)" \
    Hosts Keys "Batch pushed" "HeterComm's scheme" Gradweave "Speed over it" \
    "Over it with a hashed merge"
  for place in 2x1@10 shared; do
    if can_run_on $place; then
      run_on $place "$build/tests/bench_table" race "$(label_of $place)"
    fi
  done
}

table_shard() {
  heading "One shard growing to 10 million keys; memory over its keys, rows and state" \
    "dim, optimizer" "Worst while growing" "Process at its peak" "Push of a new key" \
    "Pull plus push of a key at 1 million" "At 10 million" "Time over that at 1 million"
  mpirun -np 1 "$build/tests/bench_table" growth 32 sgd </dev/null
  mpirun -np 1 "$build/tests/bench_table" growth 5 adagrad </dev/null
}

table_eviction() {
  heading "Pull plus push of 65536 keys a rank on two ranks, dim 32; a quarter of them evict a row" \
    Capacity "A key, without a capacity" "With it" "Time over that without" \
    "Bytes of a row at the peak, without" "With it"
  for rows in 1000000 10000000; do
    mpirun -np 2 "$build/tests/bench_table" eviction $rows </dev/null
  done
}
