"""The inside of gradweave.torch: a sync as the communication hook of DistributedDataParallel.

hook        the object that users hold, for a DDP

Gradients:
step        the way of one backward pass's buckets through the sync
lossy       what a codec or staleness adds: accumulated, unused and scaled gradients
history     what has happened to each `.grad` since the last step
metadata    how the ranks compare that
deferred    results for unused parameters, until their next use
discards    noticing a program that staleness would harm
exact       the exchanges beside the sync: sparse gradients, and repairs

Stale gradients:
lookahead   trial steps with a rank's own gradients in flight
clipping    what the program does to gradients before its optimizers take them
shadow      a copy of an optimizer, for the trial
swap        showing the trial's weights to the model's passes alone

Weights:
local       counting optimizer steps, and keeping the anchor with the model
joining     the same for a rank that is out of data

Beneath all three:
sync        a sync whose tensors lie in DDP's buckets
movable     what that shares with the syncs of a sharded model
files       loading a checkpoint by the names that it has
keys        the key of a state_dict(), as torch.distributed.checkpoint needs it
optimizers  finding a model's optimizers, and their steps
scaler      finding the GradScaler of a backward pass
many        copies, sums and norms of many tensors at once
passes      what lasts as long as a backward pass
groups      the engine of a process group, and freeing what dropped models leave
model       all that is read from DDP's private attributes
overrides   the model's methods that the hook replaces
"""
