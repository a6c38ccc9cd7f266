"""The inside of gradweave.torch.Embedding and EmbeddingBag: a table as an nn.Module.

modules     the objects that users hold
batch       a batch's distinct keys, and the pooling of their rows
states      a table in a state_dict(), and in torch.distributed.checkpoint
hooks       how DDP, optimizers, a GradScaler and clipping come to know of tables
trainers    all shards in the checkpoints of Transformers, Accelerate and Lightning
gradient    this rank's gradient of a table, from backward() until step()
server      a rank's shards, which answer lookups whatever its program is doing
shard       what all ranks do together with one table
"""
