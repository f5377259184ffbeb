"""Derivatives of derivatives: a network learns how a spring moves from its equation alone."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_ann as tg
from tinygrad_ann import Tensor, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100, help="L-BFGS steps, of 20 iterations each")
parser.add_argument(
    "--out", type=Path, default="out/differential_equation", help="folder for the pictures"
)
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
tg.manual_seed(0)

# A weight on a spring is let go from rest: u″ + friction·u′ + stiffness·u = 0, u(0) = 1, u′(0) = 0.
friction, stiffness, duration = 0.6, 4.0, 6.0
model = nn.MLP([1, 16, 16, 1], activation="tanh").astype(np.float64)


def position(t):
    """The network's u(t). It sees the time scaled to run from −1 to 1."""
    return model(2 * t / duration - 1)


def violation():
    """How badly the network breaks the equation and its starting conditions. There is no data."""
    t = Tensor(np.linspace(0, duration, 64)[:, None], requires_grad=True)
    u = position(t)
    # These derivatives are part of the graph, so they can be differentiated in turn.
    velocity = tg.gradients(u, t)
    acceleration = tg.gradients(velocity, t)
    residual = acceleration + friction * velocity + stiffness * u
    return (residual**2).mean() + (u[0, 0] - 1) ** 2 + velocity[0, 0] ** 2


# The loss holds a second derivative, so its gradient is a third. L-BFGS suits so smooth a problem.
optimizer = optim.LBFGS(model.parameters())
step = tg.compile(violation, optimizer)  # does what optimizer.step(violation) does, but sooner
for count in range(1, args.steps + 1):
    step()
    if count % 20 == 0:
        print(f"step {count}: loss {violation():.1e}")

# This equation can also be solved with a pencil, which gives us a check.
t = np.linspace(0, duration, 301)
decay = friction / 2
frequency = np.sqrt(stiffness - decay**2)
exact = np.exp(-decay * t) * (np.cos(frequency * t) + decay / frequency * np.sin(frequency * t))
learned = tg.predict(position, t[:, None]).ravel()
print(f"The network is never further than {abs(learned - exact).max():.1e} from the exact answer.")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
left.plot(t, exact, color="lightgrey", linewidth=6, label="exact")
left.plot(t, learned, label="network")
left.set(title=f"u″ + {friction:g} u′ + {stiffness:g} u = 0", xlabel="t", ylabel="u")
left.legend()
right.plot(t, learned - exact, color="C1")
right.set(title="network − exact", xlabel="t")
figure.savefig(args.out / "spring.png")
print(f"The picture is in {args.out}.")
