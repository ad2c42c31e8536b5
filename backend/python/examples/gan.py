"""A GAN that learns to draw points from a ring of eight clusters, with two passes and two optimizers a step."""

import argparse
import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import shoal

NOISE = 8
WIDTH = 128
RADIUS = 2.0


def ring(rows: int) -> Tensor:
    angles = torch.randint(8, (rows,)) * math.tau / 8
    return RADIUS * torch.stack([angles.cos(), angles.sin()], 1) + 0.05 * torch.randn(rows, 2)


def network(inputs: int, outputs: int) -> nn.Module:
    hidden = nn.Linear(inputs, WIDTH), nn.LeakyReLU(0.2), nn.Linear(WIDTH, WIDTH), nn.LeakyReLU(0.2)
    return nn.Sequential(*hidden, nn.Linear(WIDTH, outputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--out", type=Path, default=Path("generator.pt"))
    options = parser.parse_args()

    torch.manual_seed(0)
    points = TensorDataset(ring(10_000))
    generator = network(NOISE, 2)
    critic = network(2, 1)
    generator_optimizer = torch.optim.Adam(generator.parameters(), 1e-3, betas=(0.5, 0.999))
    critic_optimizer = torch.optim.Adam(critic.parameters(), 1e-3, betas=(0.5, 0.999))

    state = {
        "model": generator,
        "critic": critic,
        "generator_optimizer": generator_optimizer,
        "critic_optimizer": critic_optimizer,
    }
    with shoal.join("gan", state, params=vars(options)) as run:
        for step in run.steps(points, batch_size=256, shards=4, max_steps=options.steps):
            for (real,) in step:
                fake = generator(torch.randn(len(real), NOISE)).detach()
                step.backward(
                    nn.functional.softplus(-critic(real)).mean() + nn.functional.softplus(critic(fake)).mean()
                )
            critic_optimizer.step()
            step.log(critic_loss=step.loss)

            # Another worker may compute this pass's shards, so it makes its own fakes.
            for (real,) in step:
                fake = generator(torch.randn(len(real), NOISE))
                step.backward(nn.functional.softplus(-critic(fake)).mean())
                step.log(distance_from_ring=(fake.norm(dim=1) - RADIUS).abs().mean())
            generator_optimizer.step()
    if run.is_main:
        torch.save(generator.state_dict(), options.out)
    print(run.result)


if __name__ == "__main__":
    main()
