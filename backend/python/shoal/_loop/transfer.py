"""A replica's part in comparing and moving the state. Tensors are sent from, and received into, their own memory."""

import json
from collections import defaultdict

import torch
from torch import Tensor

from shoal._loop import format_1
from shoal._loop.state import Snapshot, TrainingState
from shoal._loop.tensors import DTYPE_NAMES, DTYPES, hash_tensor, is_in_host_order, to_bytes
from shoal._native import Link, hash_bytes
from shoal.client import Json
from shoal.errors import Unsupported

# A step's digest covers this many values of this many tensors. The choice moves on with each step.
DIGEST_TENSORS = 8
DIGEST_VALUES = 1 << 15


def digest(state: TrainingState, step: int) -> str:
    """Returns a checksum of the state's JSON and of a sample of its tensors."""
    snapshot = state.capture()
    tensors = list(snapshot.tensors.values())
    parts = list(snapshot.values.values())
    for turn in range(step * DIGEST_TENSORS, step * DIGEST_TENSORS + min(DIGEST_TENSORS, len(tensors))):
        visit, index = divmod(turn, len(tensors))
        tensor = tensors[index]
        if tensor.numel() > DIGEST_VALUES:
            start = visit * DIGEST_VALUES % tensor.numel()
            tensor = tensor.detach().reshape(-1)[start : start + DIGEST_VALUES]
        parts.append(hash_tensor(tensor))
    return hash_bytes("".join(parts).encode())


def _describe_tensor(name: str, tensor: Tensor, snapshot: Snapshot) -> Json:
    return {
        "name": name,
        "dtype": DTYPE_NAMES[tensor.dtype],
        "shape": list(tensor.shape),
        "bytes": tensor.nbytes,
        "hash": hash_tensor(tensor),
        "is_weight": name in snapshot.weights,
    }


class Transfers:
    def __init__(self, link: Link, state: TrainingState) -> None:
        self._link = link
        self._state = state
        # The tensors of the latest description, which a receiver asks for by their positions.
        self._described: list[Tensor] = []

    def describe(self) -> Json:
        """Returns the state's index. `donate` may be called until `release`."""
        snapshot = self._state.capture()
        self._described = list(snapshot.tensors.values())
        tensors = [_describe_tensor(name, tensor, snapshot) for name, tensor in snapshot.tensors.items()]
        return {"values": snapshot.values, "flags": self._state.flags(snapshot), "tensors": tensors}

    def release(self) -> None:
        self._described = []

    def donate(self, transfer: int, positions: list[int]) -> None:
        for position in positions:
            if not self._link.send_tensor(transfer, to_bytes(self._described[position])):
                break

    def receive(self, transfer: int, index: Json) -> bool:
        """Takes over the state of this index. Returns False, with only a part of it, if the transfer is given up."""
        flags = json.loads(index["flags"] or "{}")
        live = self._state.capture().tensors
        tensors = {}
        # The tensors that lack each hash, with the position of the first.
        lacking: defaultdict[str, list[tuple[int, Tensor]]] = defaultdict(list)
        for position, info in enumerate(index["tensors"]):
            tensor = live.get(info["name"])
            if tensor is None or (DTYPE_NAMES[tensor.dtype], list(tensor.shape)) != (info["dtype"], info["shape"]):
                tensor = self._allocate(info, flags)
                lacking[info["hash"]].append((position, tensor))
            elif hash_tensor(tensor) != info["hash"]:
                lacking[info["hash"]].append((position, tensor))
            tensors[info["name"]] = tensor
        del live

        wanted = [targets[0][0] for targets in lacking.values()]
        self._send(transfer, {"type": "want", "tensors": wanted})
        is_whole = all(self._receive_into(transfer, [tensor for _, tensor in targets]) for targets in lacking.values())
        self._link.end_transfer(transfer)
        if not is_whole:
            return False
        if format_1.is_format_1(index):
            format_1.restore(self._state, index, tensors)
        else:
            self._state.restore(index["values"], flags, tensors)
            del tensors, lacking
            self._check_restored(index)
        self._send(transfer, {"type": "received"})
        return True

    def _send(self, transfer: int, message: Json) -> None:
        self._link.send(json.dumps({"type": "transfer", "id": transfer, "message": message}))

    def _allocate(self, info: Json, flags: Json) -> Tensor:
        dtype = DTYPES[info["dtype"]]
        device = self._state.device() if info["name"] in flags.get("on_gpu", ()) else "cpu"
        strides = flags.get("strides", {}).get(info["name"])
        if strides is None:
            return torch.empty(info["shape"], dtype=dtype, device=device)
        # The tensor gets the same order of dimensions, and no gaps or overlaps.
        order = sorted(range(len(strides)), key=lambda dimension: -strides[dimension])
        return torch.empty_permuted(info["shape"], order, dtype=dtype, device=device)

    def _receive_into(self, transfer: int, targets: list[Tensor]) -> bool:
        """Receives one tensor's bytes, and gives them to each target."""
        first = targets[0].detach()
        arrived = first if is_in_host_order(first) else torch.empty(first.shape, dtype=first.dtype)
        if not self._link.receive_tensor(transfer, to_bytes(arrived)):
            return False
        for target in targets[arrived is first :] if first.numel() else ():
            target.detach().copy_(torch.from_numpy(to_bytes(arrived)).view(target.dtype).view(target.shape))
        return True

    def _check_restored(self, index: Json) -> None:
        restored = self.describe()
        self.release()
        ours, theirs = ({info["name"]: info for info in each["tensors"]} for each in (restored, index))
        ours |= {f"state[{name!r}]": value for name, value in restored["values"].items()}
        theirs |= {f"state[{name!r}]": value for name, value in index["values"].items()}
        for name in theirs | ours:
            if ours.get(name) != theirs.get(name):
                raise Unsupported(
                    f"{name} differs from the run's after it was loaded; load_state_dict must restore all that "
                    "state_dict returns, and two entries must not share a tensor in only some workers"
                )
