"""What PyInstaller cannot see by reading the code: modules imported by name, and the OpenCL sources."""

from importlib.util import find_spec

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

from tensorkit.backends.opencl.runtime.programs import FOLDER

hiddenimports = [
    *collect_submodules("tensorkit", filter=lambda name: "_pyinstaller" not in name),
    "tensorkit._native",
]
datas = [(str(FOLDER), "tensorkit/backends/opencl/kernels")]

# The packages that read and write files come along if they are installed.
hiddenimports += filter(find_spec, ["pillow_heif", "simplejpeg", "tifffile", "tqdm"])
if find_spec("PIL"):
    hiddenimports += ["PIL.BmpImagePlugin", "PIL.GifImagePlugin"]
if find_spec("safetensors"):
    hiddenimports.append("safetensors.numpy")
if find_spec("imagecodecs"):  # it imports each codec by name too
    hiddenimports += collect_submodules("imagecodecs", filter=lambda name: name.startswith("imagecodecs._"))
if find_spec("pyopencl"):  # it reads its own version and finds its headers when it is imported
    hiddenimports += ["pyopencl", "pyopencl.invoker", "pyopencl.tools"]
    datas += copy_metadata("pyopencl") + collect_data_files("pyopencl", subdir="cl")
