"""The JSON in which a script's state crosses to another worker and into a checkpoint."""

import json
import math
import random
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import pytest
import torch

from shoal._loop.encoding import Encoder, decode

pytestmark = pytest.mark.pytorch
LEAVES = [None, True, 2**70, -0.0, 0.1, math.inf, math.nan, "tensor", b"\xff", np.float32(0.1), torch.bfloat16]
KEYS = [1, "1", "a.b", "a", (1, 2), None, 0.5]


def random_value(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([*LEAVES, torch.tensor(rng.random()), np.arange(3), torch.Size([2]), {1, 2}])
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    pairs = dict(zip(rng.sample(KEYS, len(items)), items, strict=True))
    containers = [
        items,
        tuple(items),
        deque(items, 5),
        pairs,
        OrderedDict(pairs),
        defaultdict(list, pairs),
        Counter("aab"),
    ]
    return rng.choice(containers)


def test_any_plain_value_comes_back_with_its_types_from_strict_json():
    for seed in range(300):
        value = random_value(random.Random(seed), 4)
        encoder = Encoder()
        text = json.dumps(encoder.encode(value, "state"), allow_nan=False)
        assert repr(decode(json.loads(text), encoder.tensors)) == repr(value), seed


@pytest.mark.parametrize("value", [{"eval": ["1"]}, {"default": ["exec", []]}, {"dtype": "os.system"}])
def test_decoding_calls_nothing_that_the_data_names(value):
    with pytest.raises(KeyError):
        decode(value, {})
