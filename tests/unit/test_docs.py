"""The reference pages say what the code does. `python -m tests.unit.test_docs` renews the table."""

import re
from pathlib import Path

from sparktf import KerasEstimator, KerasModel
from sparktf._spark import settings
from sparktf.ml.params import DEFAULTS

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "docs/params.md"
TABLE = re.compile(r"^\| Param \|.*?\n\n", re.S | re.M)


def params_table():
    lines = ["| Param | Default | On the model | Meaning |", "|---|---|---|---|"]
    for name, default in DEFAULTS.items():
        shown = "" if default is None else f"`{default}`".replace("'", '"')
        shared = "yes" if hasattr(KerasModel, name) else ""
        lines.append(f"| `{name}` | {shown} | {shared} | {getattr(KerasEstimator, name).doc} |")
    return "\n".join(lines) + "\n\n"


def test_the_reference_lists_every_param_and_conf():
    text = REFERENCE.read_text()
    assert TABLE.search(text)[0] == params_table()
    confs = {value for name, value in vars(settings).items() if name.isupper() and name[0] != "_"}
    assert set(re.findall(r"^\| `(spark\.sparktf\.\w+)`", text, re.M)) == confs


def test_troubleshooting_quotes_real_messages():
    code = "".join(file.read_text() for file in (ROOT / "sparktf").rglob("*.py"))
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    quotes = [quote for cell in cells for quote in re.findall("`(.*?)`", cell)]
    assert len(quotes) > 20
    assert [quote for quote in quotes if quote not in code] == []


def test_the_install_without_pyspark_names_every_other_requirement():
    required = (ROOT / "setup.py").read_text().partition("install_requires=[")[2].partition("]")[0]
    named = re.findall(r'"(\w+)>=[\d.]+(?:,(<[\d.]+))?"', required)
    others = [f"'{name}{most}'" if most else name for name, most in named if name != "pyspark"]
    assert f"pip install {' '.join(others)}\n" in (ROOT / "docs/platforms.md").read_text()


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


if __name__ == "__main__":
    REFERENCE.write_text(TABLE.sub(lambda _: params_table(), REFERENCE.read_text()))
