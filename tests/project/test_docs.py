"""The examples in the README and the guides run, and their links lead somewhere."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import TARGETS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").glob("*.md")) - {ROOT / "docs" / "api.md"})]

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
if {uses_model}:
    import pathlib, sys
    sys.path.append({helpers!r})
    import model_files
    model_files.classifier(pathlib.Path("classifier"), "layers")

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
    if "opencl" not in TARGETS and '"opencl"' in "".join(examples(page)):
        pytest.skip("TENSORKIT_TEST_TARGETS leaves OpenCL out")
    blocks = [
        f"transcript({block!r})" if doctest.DocTestParser().get_examples(block) else block
        for block in examples(page)
    ]
    text, helpers = "".join(blocks), str(ROOT / "tests" / "helpers")
    prelude = PRELUDE.format(uses_zarr="zarr" in text, uses_model="load_model" in text, helpers=helpers)
    script = "\n".join([prelude, *blocks])
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def outside_code_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", outside_code_blocks(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "docs" / "api.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", outside_code_blocks(page)))
    assert [link for link in links if "://" not in link and not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []
