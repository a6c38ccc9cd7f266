# EmbeddingBag beside TorchRec and sparse gradients under DDP.
# shellcheck shell=bash disable=SC2154

all_tables+=(embedding)

# For TorchRec's column, BENCH_PYTHON also needs torchrec and fbgemm-gpu-cpu.
table_embedding() {
  have_torch embedding || return 0
  heading "A step on Zipf keys, with the time over Gradweave's (links are emulated)" \
    Hosts "Tables x bags x keys" Gradweave "Without its hook" "Sparse nn.EmbeddingBag" "TorchRec, row-wise"
  for place in shared 2x1@10; do
    can_run_on $place || continue
    run_torch_on $place torch_embedding.py "${BENCH_ROUNDS:-9}" "$(label_of $place)"
  done
}
