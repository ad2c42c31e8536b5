"""The peers as contenders."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

from bench.speed.lab import Lab
from bench.speed.peers.bursts import started
from bench.speed.tables import Results
from bench.speed.workloads import Workload

EAGER, COMPILED, DDP, JAX, SCAN = "PyTorch", "`torch.compile`", "PyTorch DDP", "JAX", "JAX, `lax.scan`"
PEERS = (EAGER, COMPILED, DDP, JAX, SCAN)


@contextmanager
def field(lab: Lab, workload: Workload, names: Sequence[str] = PEERS) -> Iterator[dict[str, Callable[[], float]]]:
    """For each peer, a function that measures its samples a second. There are none under `--no-peers`."""
    if not lab.options.peers:
        yield {}
        return
    threads = ["--threads", str(lab.cores)]
    group = ["--ranks", str(lab.cores), "--rendezvous", str(lab.folder / f"{workload.name}.rendezvous")]
    commands: dict[str, tuple[str, list[list[str]]]] = {
        EAGER: ("with_torch", [threads]),
        COMPILED: ("with_torch", [[*threads, "--compile"]]),
        DDP: ("with_torch", [[*group, "--rank", str(rank)] for rank in range(lab.cores)]),
        JAX: ("with_jax", [[]]),
        SCAN: ("with_jax", [["--scan"]]),
    }
    if workload.conv:
        # XLA's convolutions are several times slower inside a loop.
        del commands[SCAN]
    with ExitStack() as stack:
        contenders: dict[str, Callable[[], float]] = {}
        for name in filter(commands.__contains__, names):
            module, flags = commands[name]
            arguments = [[workload.name, *each] for each in flags]
            peer = stack.enter_context(started(module, arguments, lab.options.cpus, workload.batch))
            contenders[name] = partial(peer.speed, lab.options.seconds)
        yield contenders


def best(results: Results) -> str:
    """The peer with the highest median."""
    return max((name for name in results if name in PEERS), key=lambda name: median(results[name]))
