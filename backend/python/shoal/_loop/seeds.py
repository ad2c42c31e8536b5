"""Seeds the global generators from a place in the run, so that random numbers do not depend on who draws them."""

import hashlib
import random

import numpy as np
import torch


def derive_seed(seed: int, *place: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr((seed, *place)).encode(), digest_size=8).digest()) >> 1


def seed_all(seed: int) -> None:
    """Seeds the global generators of PyTorch, NumPy and Python."""
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.manual_seed_all(seed)
