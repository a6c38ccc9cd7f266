"""The key of a hook's state_dict().

torch.distributed.checkpoint keeps one rank's value of a key that all ranks have, so a state that
differs between ranks has the rank in its key. It also refuses to load a key that was not saved, so
its planner is wrapped, to take another rank's. Whether that will do is for the sync to say.
"""

import functools
import re
import sys
from typing import Any

import torch

_SHARED = "any rank"
_KEY = re.compile(rf"(.*?)({_SHARED}|rank \d+)")


def key_for(rank: int | None) -> str:
    if (module := sys.modules.get("torch.distributed.checkpoint.default_planner")) is not None:
        _wrap_planner(module.DefaultLoadPlanner)
    return _SHARED if rank is None else f"rank {rank}"


def _is_state(value: object) -> bool:
    match value:
        case (torch.Tensor(dtype=torch.uint8), dict()):
            return True
    return False


@functools.cache
def _wrap_planner(kind: Any) -> None:
    plain = kind.set_up_planner

    @functools.wraps(plain)
    def set_up_planner(planner: Any, *args: Any, **kwargs: Any) -> None:
        plain(planner, *args, **kwargs)
        saved = getattr(planner.metadata, "state_dict_metadata", {})
        for key in getattr(planner, "mappings", {}).keys() - saved.keys():
            if (parts := _KEY.fullmatch(key)) and _is_state(planner.state_dict[key]):
                for other in {parts[1] + _SHARED, parts[1] + "rank 0"} & saved.keys():
                    planner.state_dict[other] = planner.state_dict.pop(key)
                    planner.mappings[other] = planner.mappings.pop(key)

    kind.set_up_planner = set_up_planner
