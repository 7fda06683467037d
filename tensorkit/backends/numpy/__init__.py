"""Short vectorised versions of every kernel: the reference in tests, and the last fallback."""

from tensorkit.backends.numpy import box_blur as box_blur
from tensorkit.backends.numpy import color as color
from tensorkit.backends.numpy import conv as conv
from tensorkit.backends.numpy import counting as counting
from tensorkit.backends.numpy import elementwise as elementwise
from tensorkit.backends.numpy import epilogue as epilogue
from tensorkit.backends.numpy import fused as fused
from tensorkit.backends.numpy import gather as gather
from tensorkit.backends.numpy import layout as layout
from tensorkit.backends.numpy import linalg as linalg
from tensorkit.backends.numpy import matmul as matmul
from tensorkit.backends.numpy import median as median
from tensorkit.backends.numpy import morphology as morphology
from tensorkit.backends.numpy import pool as pool
from tensorkit.backends.numpy import random as random
from tensorkit.backends.numpy import reduce as reduce
from tensorkit.backends.numpy import regions as regions
from tensorkit.backends.numpy import resample as resample
from tensorkit.backends.numpy import resize as resize
from tensorkit.backends.numpy import sorting as sorting
from tensorkit.backends.numpy import spectral as spectral
from tensorkit.backends.numpy import warp as warp
from tensorkit.backends.numpy.backend import BACKEND as BACKEND
