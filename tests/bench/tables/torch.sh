# The PyTorch hook beside DDP's own ways of averaging.
# shellcheck shell=bash disable=SC2154

all_tables+=(torch)

# BENCH_PYTHON is an interpreter that has PyTorch and the gradweave package.
table_torch() {
  local python
  python=$(command -v "${BENCH_PYTHON:-python3}") || python=false
  if ! "$python" -c 'import gradweave.torch' 2>/dev/null; then
    echo "The table \"torch\" is left out: set BENCH_PYTHON to a Python with torch and gradweave." >&2
  elif [[ ! -d /usr/share/datasets/fashion-mnist ]]; then
    echo "The table \"torch\" is left out: it needs dataset-fashion-mnist." >&2
  elif can_run_on 2x1@1; then
    heading "A step of the Fashion-MNIST recipe in PyTorch, $(label_of 2x1@1) (links are emulated)" \
      Averaging gradient_as_bucket_view Step "Speed over DDP" "Speed over PowerSGD"
    run_on 2x1@1 env OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=eth0 \
      "$python" "$here/torch_steps.py" "${BENCH_ROUNDS:-7}"
  fi
}
