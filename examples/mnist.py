"""Read handwritten digits with a 784-128-64-10 network, and look at what it has learned."""

import argparse
import time
from pathlib import Path

import numpy as np

import tinygrad_ann as tg
import viz
from tinygrad_ann import Tensor, data, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=5, help="passes over the training images")
parser.add_argument("--batch-size", type=int, default=64, help="images in each step")
parser.add_argument("--data", type=Path, help="a folder of IDX files to use in place of MNIST")
parser.add_argument("--out", type=Path, default="out/mnist", help="folder for the pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
tg.manual_seed(0)

# Each image is a row of pixels from 0 to 1. The network gives each class a score.
(x, y), (x_test, y_test) = data.mnist(args.data)
pixels, classes = x.shape[1], int(y.max()) + 1
model = nn.MLP([pixels, 128, 64, classes], activation="relu")
print(nn.summary(model, (pixels,)), end="\n\n")

# The test images are only watched here. To choose anything by such a score, hold out some training
# images instead, as mnist_conv.py does.
start = time.perf_counter()
history = tg.fit(
    model,
    x,
    y,
    loss=nn.cross_entropy,
    optimizer=optim.Adam(model.parameters()),
    epochs=args.epochs,
    batch_size=args.batch_size,
    validation=(x_test, y_test),
)
print(f"Trained on {len(x):,} images in {time.perf_counter() - start:.1f} s.")
print(f"The back end was {history.backend[-1]}, as {history.reason[-1]}.")
for epoch, (mean_loss, right) in enumerate(zip(history.loss, history.val_accuracy), start=1):
    print(f"  epoch {epoch}: loss {mean_loss:.3f}, {right:.2%} of the test images right")
accuracy = tg.accuracy(model, x_test, y_test)
print(f"Test accuracy: {accuracy:.2%}")
viz.history(history).savefig(args.out / "curves.png")

# Which classes does it mix up? The worst mistakes are the images with the highest loss.
scores = tg.predict(model, x_test)
guesses = scores.argmax(axis=1)
viz.confusion(y_test, guesses).savefig(args.out / "confusion.png")
losses = nn.cross_entropy(scores, y_test, reduction="none")
worst = [i for i in np.argsort(-losses) if guesses[i] != y_test[i]][:24]
if worst:
    titles = [f"{y_test[i]} read as {guesses[i]}" for i in worst]
    viz.images(x_test[worst], titles, columns=8).savefig(args.out / "mistakes.png", dpi=150)

# The graph of one training step. It is the chain rule as on one neuron, with arrays in the boxes.
batch = Tensor(x[: args.batch_size], name="images")
loss = nn.cross_entropy(model(batch), y[: args.batch_size]).named("loss")
viz.graph(loss).save(args.out / "graph.png")

# Zoom in: the neurons that matter most for the first test image, and then the winning one alone.
viz.network(model, x_test[0]).save(args.out / "network.png")
first, second, last = model.layers
features = second(first(x_test[0])).numpy()
score = last.neuron(guesses[0])(features).named("score")
viz.graph(score).save(args.out / "neuron.png")
print(f"The pictures are in {args.out}. Start with graph.png.")
