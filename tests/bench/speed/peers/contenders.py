"""Starts the peers, so that they can be measured in turn with Shoal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

from bench.speed.context import Context
from bench.speed.peers.process import start_peer
from bench.speed.tables import Results
from bench.speed.workloads import Workload

EAGER = "PyTorch"
COMPILED = "`torch.compile`"
DDP = "PyTorch DDP"
JAX = "JAX"
SCAN = "JAX, `lax.scan`"
PEERS = (EAGER, COMPILED, DDP, JAX, SCAN)


@contextmanager
def peer_contenders(
    context: Context, workload: Workload, names: Sequence[str] = PEERS
) -> Iterator[dict[str, Callable[[], float]]]:
    """Yields a function for each peer, which measures its samples a second. There are none under `--no-peers`."""
    if not context.options.peers:
        yield {}
        return
    threads = ["--threads", str(context.cores)]
    group = ["--ranks", str(context.cores), "--rendezvous", str(context.folder / f"{workload.name}.rendezvous")]
    commands: dict[str, tuple[str, list[list[str]]]] = {
        EAGER: ("with_torch", [threads]),
        COMPILED: ("with_torch", [[*threads, "--compile"]]),
        DDP: ("with_torch", [[*group, "--rank", str(rank)] for rank in range(context.cores)]),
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
            peer = stack.enter_context(start_peer(module, arguments, context.options.cpus, workload.batch))
            contenders[name] = partial(peer.speed, context.options.seconds)
        yield contenders


def fastest_peer(results: Results) -> str:
    """Returns the name of the peer with the highest median."""
    return max((name for name in results if name in PEERS), key=lambda name: median(results[name]))
