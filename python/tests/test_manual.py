import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]
# A program, and what it prints.
EXAMPLE = re.compile(r"```python\n(.*?)```\n\n```text\n(.*?)```", re.DOTALL)
MANUAL = (TOP / "docs/python.md").read_text()


def test_each_example_shows_its_output():
    assert 0 < MANUAL.count("```python") == len(EXAMPLE.findall(MANUAL))


@pytest.mark.parametrize("number", range(MANUAL.count("```python")))
def test_an_example_prints_what_the_manual_says(number, tmp_path):
    program, output = EXAMPLE.findall(MANUAL)[number]
    if "import torch" in program and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    (tmp_path / "example.py").write_text(program)
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.stdout, result.stderr, result.returncode) == (output, "", 0)
