"""The inside of gradweave.torch: a sync as the communication hook of DistributedDataParallel.

hook      the object that users hold
step      the way of one backward pass's buckets through the sync
lossy     what a codec or staleness adds: accumulated, unused and scaled gradients
history   what has happened to each `.grad` since the last step
metadata  how the ranks compare that
deferred  results for unused parameters, until their next use
discards  noticing a program that staleness would harm
passes    what lasts as long as a backward pass
exact     the exchanges beside the sync: sparse gradients, and repairs
scaler    finding the GradScaler of a backward pass
sync      a sync whose tensors lie in DDP's buckets
keys      the key of a state_dict(), as torch.distributed.checkpoint needs it
groups    the engine of a process group, and freeing what dropped models leave
model     all that is read from DDP's private attributes
"""
