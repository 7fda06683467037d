"""The examples in the README and the guides run, and their links lead somewhere."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").glob("*.md")) - {ROOT / "docs" / "api.md"})]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# What the guides take for granted: the two imports, and the files that they name.
PRELUDE = """
import doctest, os, numpy as np, tensorkit as tk
from PIL import Image
from skimage import data
photo = Image.fromarray(data.astronaut()[::4, ::4])
os.mkdir("photos")
for name in ("photo.jpg", "photos/one.jpg", "book.tif"):
    photo.save(name)
np.save("in.npy", np.ones((4, 4, 4), "float32"))
if {uses_zarr}:
    import zarr
    zarr.save_array("scan.zarr", np.ones((8, 8, 8, 1), "float32"))

def transcript(text):
    test = doctest.DocTestParser().get_doctest(text, globals(), "the page", None, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False).failed
    globals().update(test.globs)
"""


def examples(page):
    return re.findall(r"^```py(?:thon|con)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    """Each page gets a process of its own, since examples choose backends and register kernels."""
    blocks = [
        f"transcript({block!r})" if doctest.DocTestParser().get_examples(block) else block
        for block in examples(page)
    ]
    script = "\n".join([PRELUDE.format(uses_zarr="zarr" in "".join(blocks)), *blocks])
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    paths = [link.partition("#")[0] for link in re.findall(r"\]\(([^)]+)\)", prose) if "://" not in link]
    assert [path for path in paths if not (page.parent / path).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []
