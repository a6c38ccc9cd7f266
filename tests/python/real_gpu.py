"""A pytest plugin under which the hook's suites run on a real GPU, which all ranks share.

DistributedDataParallel moves its module there, and with it the inputs. Its process group stays
Gloo's, since NCCL refuses two ranks on one GPU. All work goes to a stream other than the default,
which the library has to be told of.
"""

import functools
import os

os.environ["DEVICE"] = "cuda"
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch
from torch.nn.parallel import DistributedDataParallel

# The suites compare two models bit for bit.
torch.use_deterministic_algorithms(True, warn_only=True)
torch.backends.cudnn.allow_tf32 = False
torch.cuda.set_stream(torch.cuda.Stream())

wrap = DistributedDataParallel.__init__


@functools.wraps(wrap)
def wrap_on_gpu(self, module, **settings):
    wrap(self, module.cuda(), device_ids=[0], **settings)


DistributedDataParallel.__init__ = wrap_on_gpu
