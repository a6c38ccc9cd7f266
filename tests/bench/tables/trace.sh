# What tracing costs the trainer, and the picture in doc/tracing.md. Both need dataset-fashion-mnist,
# so neither is among the default tables.
# shellcheck shell=bash disable=SC2154

# traced_trainer PLACE TRACE ARGUMENT...
traced_trainer() {
  # shellcheck disable=SC2016
  run_on "$1" sh -c 'GRADWEAVE_OPTIONS="$GRADWEAVE_OPTIONS trace=$0" exec "$@"' "$2" \
    "$build/examples/train" "${@:3}"
}

median() {
  tr ' ' '\n' <<<"$1" | LC_ALL=C sort -g |
    LC_ALL=C awk 'NF { v[++n] = $1 } END { printf "%.2f", (v[int((n + 1) / 2)] + v[int(n / 2) + 1]) / 2 }'
}

# Runs with and without take turns, and swap places in each of the BENCH_ROUNDS.
table_tracing() {
  local place=${BENCH_PLACE:-2x1@1} steps=${BENCH_STEPS:-300} folder round trace off on
  local -A times=()
  can_run_on "$place" || place=shared
  folder=$(mktemp -d)
  local traces=(off "$folder/trace.json")

  for ((round = 0; round < ${BENCH_ROUNDS:-6}; round++)); do
    for trace in "${traces[round % 2]}" "${traces[1 - round % 2]}"; do
      [[ $(traced_trainer "$place" "$trace" --steps "$steps" codec=1bit) =~ "time per step "([0-9.]+) ]]
      times[$trace]+=" ${BASH_REMATCH[1]}"
    done
  done
  off=$(median "${times[off]}")
  on=$(median "${times[${traces[1]}]}")
  heading "The trainer's step with \`codec=1bit\`, in ms: the median, and each run" \
    Hosts Untraced Traced Ratio "Events of a rank in a step"
  echo "| $(label_of "$place") | $off (${times[off]# }) | $on (${times[${traces[1]}]# })" \
    "| $(LC_ALL=C awk "BEGIN { printf \"%.3f\", $on / $off }")" \
    "| $(($(grep -c '"ph":"X","pid":1,' "${traces[1]}") / steps)) |"
  rm -rf "$folder"
}

table_picture() {
  local folder
  folder=$(mktemp -d)
  have_cluster
  traced_trainer 2x1@1 "$folder/trace.json" --steps 40 codec=4bit >/dev/null
  "$here/draw-trace" "$folder/trace.json" 30 >"$here/../../doc/trace.png"
  rm -rf "$folder"
  echo "Drew doc/trace.png."
}
