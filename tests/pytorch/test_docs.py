from pathlib import Path

from tests.pytorch import support


def test_the_page_has_the_table_of_what_is_tested():
    assert support.table() in (Path(__file__).parents[2] / "docs/pytorch.md").read_text()
