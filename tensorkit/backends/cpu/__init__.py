"""The SIMD C kernels: each module turns a family's plans into C parameters and tables."""

from tensorkit.backends.cpu import box_blur as box_blur
from tensorkit.backends.cpu import color as color
from tensorkit.backends.cpu import conv as conv
from tensorkit.backends.cpu import counting as counting
from tensorkit.backends.cpu import elementwise as elementwise
from tensorkit.backends.cpu import fused as fused
from tensorkit.backends.cpu import gather as gather
from tensorkit.backends.cpu import layout as layout
from tensorkit.backends.cpu import linalg as linalg
from tensorkit.backends.cpu import matmul as matmul
from tensorkit.backends.cpu import median as median
from tensorkit.backends.cpu import morphology as morphology
from tensorkit.backends.cpu import pool as pool
from tensorkit.backends.cpu import random as random
from tensorkit.backends.cpu import reduce as reduce
from tensorkit.backends.cpu import regions as regions
from tensorkit.backends.cpu import resample as resample
from tensorkit.backends.cpu import resize as resize
from tensorkit.backends.cpu import separable as separable
from tensorkit.backends.cpu import sorting as sorting
from tensorkit.backends.cpu import spectral as spectral
from tensorkit.backends.cpu import warp as warp
from tensorkit.backends.cpu import warp_doubles as warp_doubles
from tensorkit.backends.cpu import widening as widening
from tensorkit.backends.cpu.backend import BACKEND as BACKEND
