# Speed over MPI_Allreduce against size, as `gradweave bench` sweeps it by default.
# shellcheck shell=bash disable=SC2154

# Not among the default tables: it takes minutes, and needs gnuplot.
# BENCH_SIZES and BENCH_CODECS replace the lists of --sizes and --codecs.
table_sweep() {
  local place script scripts=()
  local flags=(${BENCH_SIZES:+--sizes "$BENCH_SIZES"} ${BENCH_CODECS:+--codecs "$BENCH_CODECS"})

  heading "Speed over MPI_Allreduce (links are emulated); the plot is in $build/sweep.svg"
  for place in shared 2x1@10 2x1@1; do
    can_run_on $place || continue
    script=$build/sweep-$place.gnuplot
    scripts+=("$script")
    run_on $place "$gradweave" bench --gnuplot --time "${BENCH_TIME:-300ms}" "${flags[@]}" >"$script"
    printf '%s:\n\n' "$(label_of $place)"
    sed -En '/^bytes/ { s/^| |$/ | /g; s/^ | $//gp; s/ [^|]+ ?/--:/gp; }
      /^[0-9]/ { s/^| |$/ | /g; s/^ | $//gp; }' "$script"
    echo
  done
  gnuplot -e "set terminal svg size 760,$((300 * ${#scripts[@]})) font 'sans-serif,13' \
    background 'white'; set multiplot layout ${#scripts[@]},1; set lmargin 12" \
    "${scripts[@]}" -e "unset multiplot" >"$build/sweep.svg"
}
