"""The inside of gradweave.torch: syncs as the gradient exchange of a fully_shard model.

FSDP reduces a unit's gradients as soon as the backward pass has left it, and frees the whole ones.
So each unit has a sync of its own, whose step overlaps the pass through the next units.

hook       the object that users hold
passes     the order of the units' steps in a backward pass
unit       a unit's step, and what it owes between steps
sync       a sync of one unit's parameters
replica    the exact collectives inside a replica, on CPUs
state      a rank's state, and whether it suits another rank or mesh
files      all ranks' states in one file
ranks      all ranks of a model, and their agreement on errors
resources  the engines and syncs, and freeing what dropped models leave
model      all that is read from FSDP's private attributes, or replaced there
"""
