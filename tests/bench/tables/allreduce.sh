# The kernels, and gw_allreduce beside MPI_Allreduce.
# shellcheck shell=bash disable=SC2154

all_tables+=(kernels codecs drive exact algorithms growth scaling)

# format TABLE LABEL: turns the JSON on standard input into rows.
format() {
  jq -r -L "$here/tables" --arg hosts "$2" "include \"allreduce\"; $1(\$hosts)"
}

# rows TABLE PLACE [FLAG...]
rows() {
  local table=$1 place=$2
  shift 2
  local bench=("$gradweave" bench --json --time "$time" "$@")

  if can_run_on "$place"; then
    run_on "$place" "${bench[@]}" | format "$table" "$(label_of "$place")"
  fi
}

table_kernels() {
  heading "Kernels on 25557032 floats, as a multiple of the time of memcpy"
  "$build/tests/bench_kernels"
}

# Without codec=none: beside it, MPI_Allreduce has taken half as long again on the slow link.
table_codecs() {
  heading "Codecs on $count floats (links are emulated)" \
    Hosts Codec Time "Speed over MPI" "A rank sends" "Memory over the tensor" "Algorithm, chunk"
  for place in shared 2x1@10 2x1@1; do
    rows codecs $place --counts "$count" --codecs 1bit,drive,4bit,8bit,bf16,fp16,topk,randk
  done
}

# median_rows PLACE [FLAG...]: of five runs, the one with the median speed over MPI, for each row.
median_rows() {
  local place=$1
  shift
  if can_run_on "$place"; then
    for _ in 1 2 3 4 5; do
      run_on "$place" "$gradweave" bench --json "$@"
    done | jq --slurp . | format medians "$(label_of "$place")"
  fi
}

median_heading() {
  heading "$1, in the median of five runs (links are emulated)" \
    Hosts Size Codec MPI Gradweave "Speed over MPI" "Its range" "Algorithm, chunk"
}

table_exact() {
  median_heading Uncompressed
  for place in shared 2x1@10; do
    median_rows $place --sizes 4KiB,256KiB --codecs none --time 200ms
  done
  for place in shared 2x1@10 2x1@1 2x2@1 4x1@1; do
    median_rows $place --counts "$count" --codecs none --repeats 3
  done
}

table_drive() {
  local flags=(--counts "$count" --repeats 3)

  median_heading "drive beside 1bit and bf16"
  median_rows 2x1@10 "${flags[@]}" --codecs drive,1bit
  median_rows 2x1@1 "${flags[@]}" --codecs drive,1bit,bf16
  for options in feedback=off bits=2; do
    median_rows 2x1@1 "${flags[@]}" --codecs drive --options $options | sed "s/\`drive/&, $options/"
  done
}

table_algorithms() {
  local counts=$count
  for ((fewer = 1024; 4 * fewer <= count; fewer *= 8)); do
    counts+=,$fewer
  done
  heading "algo=auto beside each algorithm, uncompressed (links are emulated)"
  for place in shared 2x1@1 4x1@1 2x2@1; do
    rows algorithms $place --counts "$counts" --codecs none --algos all
    echo
  done
}

table_growth() {
  heading "Time against count, with codec=1bit" \
    Hosts Count Time "Count over the first" "Time over the first" "Memory over the tensor"
  rows growth shared --counts "$count,$((10 * count))" --codecs 1bit
}

table_scaling() {
  heading "Predicted, not measured: $count floats, one rank a host, 10 Gbit" \
    Ranks Codec "Algorithm, chunk" "Messages of a rank" "A rank sends" "Memory of a rank" \
    "Predicted time"
  for codec in none 1bit; do
    for ranks in 2 8 32 128 512; do
      "$gradweave" plan allreduce --json --ranks $ranks --hosts $ranks --link 10Gbit \
        --count "$count" --options codec=$codec | format scaling $ranks
    done
  done
}
