"""Run a TensorFlow.js model on a photo, and draw its result beside the pixels that the result depends on."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import tensorkit as tk

SIDE = 384  # of each panel
DEFAULT_SIZE = 256  # for a model that takes any


def input_of(model: tk.models.Model, photo: Image.Image, low: float, high: float) -> tk.Tensor:
    """The photo as a batch of one, channels last, at the size that the model wants."""
    shape = model.inputs[0].shape or (1, None, None, 3)
    if len(model.inputs) != 1 or len(shape) != 4:
        raise ValueError(f"the model must take one image, and takes {model.inputs}")
    _, height, width, channels = (shape[0], *shape[2:], shape[1]) if is_channels_first(model) else shape
    size = (height or DEFAULT_SIZE, width or DEFAULT_SIZE)
    pixels = tk.image.resize(np.asarray(photo, "float32"), size)
    pixels = tk.image.rgb_to_grayscale(pixels) if channels == 1 else pixels
    return (pixels * ((high - low) / 255) + low)[None]


def is_channels_first(model: tk.models.Model) -> bool:
    shape = model.inputs[0].shape
    return shape is not None and shape[1] in (1, 3) and shape[3] not in (1, 3, None)


def saliency(model: tk.models.Model, image: tk.Tensor, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The output, and for each pixel the size of the gradient of the output's score."""

    def score(image: tk.Tensor) -> tuple[tk.Tensor, tk.Tensor]:
        x = tk.transpose(image, (0, 3, 1, 2)) if is_channels_first(model) else image
        (y,) = model.execute(x, [name])
        if is_keypoints(y.shape):
            return tk.sum(y[..., 2]), y
        return tk.sum(y * y) if is_picture(y.shape) else tk.max(y), y

    gradient, result = tk.grad(score, has_aux=True)(image)
    heat = tk.image.gaussian_blur(tk.max(tk.abs(gradient[0]), -1, keepdims=True), image.shape[1] / 128)
    return result.numpy(), heat.numpy()[..., 0]


def is_keypoints(shape: tuple[int, ...]) -> bool:
    """As MoveNet gives them: y, x and a score for each."""
    return len(shape) == 4 and shape[:2] == (1, 1) and shape[3] == 3


def is_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and min(shape[1:3]) >= 8


def picture(values: np.ndarray, top: float) -> Image.Image:
    pixels = np.clip(values * (255 / (top or 1)), 0, 255).astype("uint8")
    return Image.fromarray(pixels).convert("RGB").resize((SIDE, SIDE))


def draw_result(photo: Image.Image, result: np.ndarray) -> Image.Image:
    if is_picture(result.shape):  # an image, or else a mask in the last channel
        return picture(result[0] if result.shape[3] == 3 else result[0, ..., -1], result.max())
    panel = photo.resize((SIDE, SIDE))
    pen = ImageDraw.Draw(panel)
    if is_keypoints(result.shape):
        for y, x, _ in result[0, 0][result[0, 0, :, 2] > 0.2] * SIDE:
            pen.ellipse((x - 4, y - 4, x + 4, y + 4), "lime", "black")
    else:
        scores = result.reshape(-1)
        lines = [f"{at}: {scores[at]:.3g}" for at in np.argsort(-scores)[:5]]
        pen.text((8, 8), "\n".join(lines), "white", font_size=20, stroke_width=2, stroke_fill="black")
    return panel


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model.json, or its folder")
    parser.add_argument("photo", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("saliency.png"))
    parser.add_argument("--node", help="the output, node or layer to explain (default: the first output)")
    parser.add_argument(
        "--range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="what black and white are to the model (default: 0 1, or 0 255 if it takes integers)",
    )
    args = parser.parse_args(argv)
    try:
        model = tk.load_model(args.model)
        with Image.open(args.photo) as opened:
            photo = ImageOps.exif_transpose(opened).convert("RGB")
        takes_floats = all(x.dtype.kind == "f" for x in model.inputs)
        image = input_of(model, photo, *(args.range or (0, 1 if takes_floats else 255)))
        result, heat = saliency(model, image, args.node or model.outputs[0].name)
    except (OSError, TypeError, ValueError) as error:
        parser.error(str(error))
    glow = ImageOps.colorize(picture(heat, np.percentile(heat, 99.5)).convert("L"), "black", "yellow", "red")
    both = Image.new("RGB", (2 * SIDE, SIDE))
    both.paste(draw_result(photo, result))
    both.paste(Image.blend(photo.resize((SIDE, SIDE)), glow, 0.75), (SIDE, 0))
    args.output.parent.mkdir(parents=True, exist_ok=True)
    both.save(args.output)
    print(f"{args.output} written, for a result of shape {result.shape}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
