"""The manual's examples run."""

import re
import runpy

import pytest
from support import DEVICE, ROOT

EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path):
    assert "assert" in EXAMPLES[name]
    script = tmp_path / "example.py"  # Triton reads a function's source from its file.
    script.write_text(EXAMPLES[name].replace('"cuda"', f'"{DEVICE}"'))
    runpy.run_path(str(script), run_name="__main__")
