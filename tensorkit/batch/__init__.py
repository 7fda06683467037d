"""Jobs on folders of images and on volumes larger than memory. Needs the `batch` extra.

The `tensorkit` command runs these same functions.
"""

from tensorkit.batch.align import align_images
from tensorkit.batch.arrays import map_windowed
from tensorkit.batch.images import process_images
from tensorkit.batch.outcomes import Outcome, Report, UsageError
from tensorkit.batch.steps import Blur, Closing, Dilate, Erode, Opening, Resize, Rotate
from tensorkit.batch.volume_steps import AvgPool, Blur3d, MaxPool, Resize3d
from tensorkit.batch.volumes import process_volume

__all__ = [
    "AvgPool",
    "Blur",
    "Blur3d",
    "Closing",
    "Dilate",
    "Erode",
    "MaxPool",
    "Opening",
    "Outcome",
    "Report",
    "Resize",
    "Resize3d",
    "Rotate",
    "UsageError",
    "align_images",
    "map_windowed",
    "process_images",
    "process_volume",
]
