"""The Python code blocks of the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def snippet(page, containing="", changes=None):
    """The page's blocks that hold this text, as one. `changes` replace the reader's own places."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    code = "".join(block for block in blocks if containing in block)
    assert code, f"{page} has no snippet with {containing!r}"
    for old, new in (changes or {}).items():
        assert old in code, old
        code = code.replace(old, str(new))
    return code
