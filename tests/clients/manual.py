"""The manual's examples, for the suites that run them."""

import os
import re
from pathlib import Path


def blocks(page, language):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    every = re.findall(rf"^(<!-- not run[^\n]*\n)?```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    found = [code for is_left_out, code in every if not is_left_out]
    assert found
    return found


def run_python(page, **given):
    """Runs a page's first Python block on the test's server and image, and returns what it defined."""
    code = blocks(page, "python")[0].replace("http://127.0.0.1:8000", os.environ["LIFEBOAT_URL"])
    names = {"key": os.environ["LIFEBOAT_API_KEY"], **given}
    exec(code.replace("python:3.12", "lifeboat-test/debian"), names)  # noqa: S102
    return names
