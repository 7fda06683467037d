"""Train a small convolutional network on the handwritten digits that scikit-learn ships.

    python examples/train_digits.py [--backend opencl] [--save digits.safetensors]

Needs the `examples` extra. A fifth of the 1,797 images is held out, and used only to report accuracy.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import time

import numpy as np

import tensorkit as tk

BATCH = 32
SHAPES = {"conv1": (3, 3, 1, 16), "conv2": (3, 3, 16, 32), "dense": (4 * 4 * 32, 10)}

Weights = dict[str, tk.Variable]


def load_digits() -> tuple[np.ndarray, np.ndarray]:
    """8x8 images with values from 0 to 1 and their labels, in a fixed random order."""
    try:
        from sklearn import datasets
    except ImportError:
        sys.exit("This example takes its data from scikit-learn: python -m pip install scikit-learn")
    digits = datasets.load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    return (digits.images[order, :, :, None] / 16).astype("float32"), digits.target[order]


def initial_weights(rng: np.random.Generator) -> Weights:
    weights = {}
    for name, shape in SHAPES.items():
        weights[name] = tk.Variable(rng.normal(0, math.sqrt(2 / math.prod(shape[:-1])), shape))
        weights[f"{name}_bias"] = tk.Variable(np.zeros(shape[-1]))
    return weights


def logits(w: Weights, images: tk.Tensor) -> tk.Tensor:
    x = tk.relu(tk.conv2d(images, w["conv1"], 1, "same") + w["conv1_bias"])
    x = tk.relu(tk.conv2d(x, w["conv2"], 1, "same") + w["conv2_bias"])
    x = tk.max_pool(x, 2, 2, "valid")
    return x.reshape(len(x), -1) @ w["dense"] + w["dense_bias"]


@tk.compile
def train_step(optimizer: tk.train.Optimizer, w: Weights, images: tk.Tensor, one_hot: tk.Tensor) -> tk.Tensor:
    return optimizer.minimize(lambda: tk.losses.softmax_cross_entropy(one_hot, logits(w, images)))


def train(epochs: int, seed: int = 0) -> tuple[Weights, float]:
    """The trained weights, and their accuracy on the held-out images."""
    images, labels = load_digits()
    one_hot, split = np.eye(10, dtype="float32")[labels], len(labels) * 4 // 5
    rng = np.random.default_rng(seed)
    weights = initial_weights(rng)
    optimizer = tk.train.Adam(weights)
    for epoch in range(epochs):
        optimizer.learning_rate = 0.01 * (1 - epoch / epochs)
        losses, seconds = [], []
        for batch in rng.permutation(split)[: split // BATCH * BATCH].reshape(-1, BATCH):
            start = time.perf_counter()
            x, y = tk.tensor(images[batch]), tk.tensor(one_hot[batch])
            losses.append(float(train_step(optimizer, weights, x, y)))
            seconds.append(time.perf_counter() - start)
        step_ms = statistics.median(seconds) * 1e3
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.4f}, {step_ms:.2f} ms per step")
    guesses = tk.argmax(logits(weights, tk.tensor(images[split:])), axis=1).numpy()
    accuracy = float(np.mean(guesses == labels[split:]))
    print(f"held-out accuracy: {accuracy:.1%} of {len(guesses)} images")
    return weights, accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backend", choices=("auto", "cpu", "opencl", "numpy"))
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0, help="of the first weights and the batches")
    parser.add_argument("--save", metavar="PATH", help="write the weights as safetensors")
    arguments = parser.parse_args()
    if arguments.backend:
        try:
            tk.set_backend(arguments.backend)
        except ValueError as error:
            parser.error(str(error))
    weights, _ = train(arguments.epochs, arguments.seed)
    if arguments.save:
        tk.save_tensors(arguments.save, weights)


if __name__ == "__main__":
    main()
