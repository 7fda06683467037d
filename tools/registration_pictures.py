"""Make the pictures of docs/registration.md, from photos that come with scikit-image.

pip install pillow scikit-image
python tools/registration_pictures.py [FOLDER]
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
from guide_pictures import SIDE, Panels, strip

from tensorkit import image


def photo(name: str) -> np.ndarray:
    pixels = getattr(skimage.data, name)()
    grey = image.rgb_to_grayscale(pixels) if pixels.ndim == 3 else pixels[..., None]
    return image.resize(np.float32(grey), (SIDE, SIDE)).numpy()


def believed(found: Any) -> Any:
    if not found.converged:
        raise SystemExit(found.message)
    return found[0]


def as_bytes(x: Any) -> np.ndarray:
    grey = np.asarray(x).reshape(np.shape(x)[:2])
    return np.uint8(grey.clip(0) * (255 / grey.max()))


def panels(fixed: Any, moving: Any, aligned: Any) -> Panels:
    """Overlaid, the fixed image is magenta and the moving one green."""
    fixed, moving, aligned = map(as_bytes, (fixed, moving, aligned))
    before, after = (np.stack([fixed, x, fixed], 2) for x in (moving, aligned))
    return {"fixed": fixed, "moving": moving, "overlaid before": before, "after": after}


def registration() -> Panels:
    fixed = photo("astronaut")
    moving = image.transform(fixed * 0.6, [1.05, 0.08, -9, -0.06, 1.0, 6, 3e-4, -2e-4], "bilinear", "reflect")
    return panels(fixed, moving, image.transform(moving, believed(image.register(moving, fixed)), "bilinear"))


def masks() -> Panels:
    scene = 255 - photo("immunohistochemistry")
    field = np.hypot(*(np.indices((SIDE, SIDE, 1))[:2] - SIDE / 2)) < 0.45 * SIDE
    fixed = scene * field
    moving = image.transform(scene, image.rotation_matrix(130, (72, 84)), "bilinear", "reflect") * field
    matrix = believed(image.register(moving, fixed, "rigid", moving_mask=field, fixed_mask=field))
    return panels(fixed, moving, image.transform(moving, matrix, "bilinear"))


def modalities() -> Panels:
    fixed = photo("camera")
    moving = image.rotate(128 + 127 * np.cos(fixed / 40), 12, fill_mode="reflect")
    matrix = believed(image.register(moving, fixed, "similarity", "mi"))
    return panels(fixed, moving, image.transform(moving, matrix, "bilinear"))


def volumes() -> Panels:
    """A side view of made-up balls, of which the fixed volume has every fourth slice."""
    seeds = np.ones((SIDE,) * 3, bool)
    seeds[*np.random.default_rng(0).integers(25, SIDE - 25, (3, 160))] = False
    moving = np.clip(11 - image.distance_transform3d(seeds).numpy(), 0, 5)
    cos, sin = np.cos(0.2), np.sin(0.2)
    fixed = image.transform3d(moving, [[cos, 0, -sin, 20], [0, 1, 0, 2], [sin, 0, cos, -12]])[::4]
    matrix = believed(image.register3d(moving, fixed, fixed_spacing=(4, 1, 1)))
    aligned = image.transform3d(moving, matrix, output_shape=fixed.shape)
    return panels(*(image.resize(x[:, SIDE // 2], (SIDE, SIDE), "nearest") for x in (fixed, moving, aligned)))


def deformation() -> Panels:
    moving, own = photo("astronaut"), image.grid((SIDE, SIDE)).numpy()
    fixed = image.sample(moving, own + 7 * np.sin(own[..., ::-1] / 22), fill_mode="reflect")
    positions = believed(image.register_dense(moving, fixed))
    lines = np.where((own % 16 < 1.5).any(-1), 0, 255).astype("uint8")
    field = image.sample(lines, positions, fill_value=255)
    return panels(fixed, moving, image.sample(moving, positions)) | {"the field": field}


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs" / "pictures"
    for make in (registration, masks, modalities, volumes, deformation):
        strip(make()).save(folder / f"{make.__name__}.jpg", quality=88)


if __name__ == "__main__":
    main()
