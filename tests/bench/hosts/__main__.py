"""Times a script on throttled test hosts, beside DDP over Gloo, and projects larger groups. It needs root."""

import argparse
import dataclasses
from statistics import median

from bench.hosts import projection
from bench.hosts.measure import Measurement, Setup, ddp_step_seconds, measure_shoal
from bench.speed.tables import spread, table

# A worker is killed at each of these parts of a step.
KILL_AT = (0.02, 0.3, 0.6, 0.9)


def describe(setup: Setup) -> str:
    extras = [", `bf16`"] * setup.bf16 + [", one link at a quarter"] * setup.has_slow_link
    return f"{setup.hosts} hosts at {setup.megabits:,.0f} Mbit/s{''.join(extras)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabits", type=float, default=300, help="each link's rate, each way")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=12, help="the steps that are timed in each round")
    options = parser.parse_args()
    five = Setup(5, options.megabits)
    modelled = [Setup(hosts, options.megabits) for hosts in (2, 4, 8)]
    modelled += [Setup(4, options.megabits / 3), Setup(2, options.megabits * 10)]
    setups = [*modelled, five, dataclasses.replace(five, bf16=True), dataclasses.replace(five, has_slow_link=True)]
    ours: dict[Setup, list[Measurement]] = {setup: [] for setup in setups}
    ddp: dict[Setup, list[float]] = {setup: [] for setup in setups}
    for _ in range(options.rounds):
        for setup in setups:
            ours[setup].append(measure_shoal(setup, options.steps, KILL_AT if setup == five else ()))
            ddp[setup].append(ddp_step_seconds(setup, options.steps))

    typical = {setup: sorted(each, key=lambda one: one.step_seconds)[len(each) // 2] for setup, each in ours.items()}
    rows = []
    for setup, each in typical.items():
        ratios = [theirs / one.step_seconds for one, theirs in zip(ours[setup], ddp[setup], strict=True)]
        times = (f"{each.step_seconds:.3f} s", f"{median(ddp[setup]):.3f} s")
        rows.append(
            [describe(setup), *times, *spread(ratios, ".2f"), f"{each.busiest_link:.2f}", f"{each.server_link:.3f}"]
        )
    table(["set-up", "Shoal's step", "DDP's", "speed over DDP's", "its range", "busiest link", "server's link"], rows)

    over_f32 = median(ddp[five]) / typical[dataclasses.replace(five, bf16=True)].step_seconds
    print(f"With `bf16`, Shoal has {over_f32:.2f} times the speed of DDP without it.")
    stalls = [stall / one.step_seconds for one in ours[five] for stall in one.stalls]
    print("A SIGKILL on five hosts stalls for {} steps ({}).\n".format(*spread(stalls, ".2f")))
    projection.report({setup: typical[setup] for setup in modelled})


if __name__ == "__main__":
    main()
