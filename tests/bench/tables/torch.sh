# The PyTorch hook beside DDP's own ways of averaging, and gradweave.allreduce beside Gloo's.
# shellcheck shell=bash disable=SC2154

all_tables+=(torch gloo)

# BENCH_PYTHON is an interpreter that has PyTorch and the gradweave package, perhaps by PYTHONPATH.
# have_torch TABLE
have_torch() {
  python=$(command -v "${BENCH_PYTHON:-python3}") || python=false
  "$python" -c 'import gradweave.torch' 2>/dev/null && return
  echo "The table \"$1\" is left out: set BENCH_PYTHON to a Python with torch and gradweave." >&2
  return 1
}

# run_torch_on PLACE SCRIPT [ARGUMENT...]
run_torch_on() {
  local interface=eth0
  [[ $1 != shared ]] || interface=lo
  run_on "$1" env OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=$interface \
    ${PYTHONPATH:+"PYTHONPATH=$PYTHONPATH"} "$python" "$here/$2" "${@:3}"
}

table_torch() {
  have_torch torch || return 0
  if [[ ! -d /usr/share/datasets/fashion-mnist ]]; then
    echo "The table \"torch\" is left out: it needs dataset-fashion-mnist." >&2
  elif can_run_on 2x1@1; then
    heading "A step of the Fashion-MNIST recipe in PyTorch, $(label_of 2x1@1) (links are emulated)" \
      Averaging gradient_as_bucket_view Step "Speed over DDP" "Speed over PowerSGD" \
      "Time over no exchange"
    run_torch_on 2x1@1 torch_steps.py "${BENCH_ROUNDS:-7}"
  fi
}

table_gloo() {
  have_torch gloo || return 0
  heading "An exact allreduce of a torch tensor (links are emulated)" \
    Hosts Size Gloo Gradweave "Speed over Gloo"
  for place in shared 2x1@10 2x1@1; do
    can_run_on $place || continue
    run_torch_on $place torch_allreduce.py "${BENCH_ROUNDS:-5}" "$(label_of $place)"
  done
}
