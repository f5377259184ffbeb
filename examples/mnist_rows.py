"""Read a digit as a sequence of 28 rows: in order with an LSTM, and all at once with attention."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_ann as tg
from tinygrad_ann import data, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=4, help="passes over the training images")
parser.add_argument("--images", type=int, default=60_000, help="how many images to use at most")
parser.add_argument("--out", type=Path, default="out/mnist_rows", help="folder for the pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
tg.manual_seed(0)

# A batch of sequences has the shape (batch, steps, features): here 28 rows of 28 pixels.
(x, y), (x_test, y_test) = [
    (images[: args.images].reshape(-1, 28, 28), labels[: args.images])
    for images, labels in data.mnist()
]


class Recurrent(nn.Module):
    """Carries a memory from each row to the next, and answers from what it holds at the end."""

    def __init__(self, width=64):
        self.lstm = nn.LSTM(28, width)
        self.answer = nn.Linear(width, 10)

    def forward(self, rows):
        memories, _ = self.lstm(rows)
        return self.answer(memories[:, -1])


class Attentive(nn.Module):
    """One transformer block: every row gathers what it needs from all the others."""

    def __init__(self, width=64):
        self.embed = nn.Linear(28, width)
        self.position = nn.Embedding(28, width)  # attention alone is blind to the rows' order
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, num_heads=4)
        self.think = nn.Sequential(nn.LayerNorm(width), nn.MLP([width, width, width]))
        self.answer = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 10))

    def attend(self, rows):
        h = self.embed(rows) + self.position(np.arange(28))
        scaled = self.norm(h)  # large scores would put all of a row's attention in one place
        gathered, weights = self.attention(scaled, scaled, scaled)
        return h + gathered, weights

    def forward(self, rows):
        h, _ = self.attend(rows)
        h = h + self.think(h)
        return self.answer(h.mean(axis=1))


recurrent, attentive = Recurrent(), Attentive()
accuracies = {}
for name, model in {"LSTM": recurrent, "Attention": attentive}.items():
    optimizer = optim.Adam(model.parameters(), max_grad_norm=1.0)
    steps = args.epochs * int(np.ceil(len(x) / 64))
    tg.fit(
        model,
        x,
        y,
        loss=nn.cross_entropy,
        optimizer=optimizer,
        schedule=optim.OneCycleLR(optimizer, max_lr=0.005, total_steps=steps),
        epochs=args.epochs,
        batch_size=64,
    )
    accuracies[name] = tg.accuracy(model, x_test, y_test)
    print(f"{name}: {accuracies[name]:.2%} of the test images right")

# Look inside, on one digit: what the LSTM would answer after each row, and where attention looks.
digit = x_test[:1]
with tg.no_grad():
    beliefs = tg.softmax(recurrent.answer(recurrent.lstm(digit)[0]))
    _, weights = attentive.attend(digit)

figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), sharey=True, layout="constrained")
axes[0].imshow(digit[0], cmap="Greys", aspect="auto")
axes[0].set(title="The image", xlabel="pixel", ylabel="row")
axes[1].imshow(beliefs[0].numpy(), cmap="Blues", aspect="auto")
axes[1].set(title="The LSTM's answer so far", xlabel="digit", xticks=range(10))
axes[2].imshow(weights[0].numpy(), cmap="Oranges", aspect="auto")
axes[2].set(title="Where each row looks", xlabel="row looked at")
figure.savefig(args.out / "rows.png")
print(f"The picture is in {args.out}.")
