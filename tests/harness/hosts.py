"""Test hosts on one switch. Each is a network namespace, so no packet reaches a real network. They need root."""

import contextlib
import ctypes
import itertools
import json
import os
import subprocess
from collections.abc import Iterator
from typing import IO

# This range is reserved for benchmarks.
SUBNET = "198.18.0"
SWITCH_ADDRESS = f"{SUBNET}.254"
_switches = itertools.count()


def _run(line: str) -> str:
    return subprocess.check_output(line.split(), text=True)


def _limit(megabits: float) -> str:
    return f"root tbf rate {megabits}mbit burst 128kb latency 50ms"


def _enter(namespace: IO[str]) -> None:
    assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


class Host:
    """`prefix` runs a command on the host."""

    def __init__(self, namespace: str, number: int) -> None:
        self._namespace = namespace
        self._port = f"port{number}"
        self.address = f"{SUBNET}.{number}"
        self.prefix = ["ip", "netns", "exec", namespace]
        _run(f"ip link add name {self._port} type veth peer name eth0 netns {namespace}")
        _run(f"ip link set {self._port} master switch up")
        _run(f"ip -n {namespace} address add {self.address}/24 dev eth0")
        for device in ("lo", "eth0"):
            _run(f"ip -n {namespace} link set {device} up")

    def throttle(self, megabits: float) -> None:
        """Limits the host's link in each direction."""
        _run(f"tc qdisc replace dev {self._port} {_limit(megabits)}")
        _run(f"tc -n {self._namespace} qdisc replace dev eth0 {_limit(megabits)}")

    def throttle_towards_hosts(self, megabits: float) -> None:
        """Limits what the host sends to other hosts. What it sends to `SWITCH_ADDRESS` takes a second link."""
        _run(f"ip link add name {self._port}b type veth peer name eth1 netns {self._namespace}")
        _run(f"ip link set {self._port}b master switch up")
        _run(f"ip -n {self._namespace} link set eth1 up")
        _run(f"ip -n {self._namespace} route add {SWITCH_ADDRESS}/32 dev eth1 src {self.address}")
        _run(f"tc -n {self._namespace} qdisc replace dev eth0 {_limit(megabits)}")

    def traffic(self) -> tuple[int, int]:
        """Returns the bytes that the host has sent so far, and those that it has received, with their headers."""
        counts = json.loads(_run(f"ip -json -stats link show {self._port}"))[0]["stats64"]
        return counts["rx"]["bytes"], counts["tx"]["bytes"]

    def drop(self, incoming: str = "", outgoing: str | None = None) -> None:
        """Makes packets vanish that match these nftables expressions. An empty one matches all."""
        rules = {"input": incoming, "output": outgoing}
        chains = [
            f'chain {hook} {{ type filter hook {hook} priority 0; meta {hook[0]}ifname "eth0" {match} drop; }};'
            for hook, match in rules.items()
            if match is not None
        ]
        subprocess.run([*self.prefix, "nft", f"table inet cut {{ {' '.join(chains)} }}"], check=True)

    def refuse_calls(self) -> None:
        """Lets the host make connections, and accept none, as behind NAT."""
        self.drop("tcp flags & (syn | ack) == syn")

    def heal(self) -> None:
        _run(f"ip netns exec {self._namespace} nft delete table inet cut")


class Switch:
    def __init__(self, name: str, stack: contextlib.ExitStack) -> None:
        self._name = name
        self._stack = stack
        self._numbers = itertools.count(1)

    def add_host(self, megabits: float | None = None) -> Host:
        number = next(self._numbers)
        host = Host(_add_namespace(f"{self._name}h{number}", self._stack), number)
        if megabits:
            host.throttle(megabits)
        return host


def _add_namespace(name: str, stack: contextlib.ExitStack) -> str:
    _run(f"ip netns add {name}")
    stack.callback(_run, f"ip netns delete {name}")
    return name


@contextlib.contextmanager
def new_switch() -> Iterator[Switch]:
    """Moves this thread, and the processes that it starts, onto a new switch. There they have `SWITCH_ADDRESS`."""
    with contextlib.ExitStack() as stack:
        name = _add_namespace(f"shoal{os.getpid()}s{next(_switches)}", stack)
        stack.callback(_enter, stack.enter_context(open("/proc/thread-self/ns/net")))
        _enter(stack.enter_context(open(f"/run/netns/{name}")))
        _run("ip link add name switch type bridge")
        _run(f"ip address add {SWITCH_ADDRESS}/24 dev switch")
        for device in ("lo", "switch"):
            _run(f"ip link set {device} up")
        yield Switch(name, stack)
