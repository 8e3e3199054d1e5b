"""What a new user sees in a terminal."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.full  # each starts a JVM of its own


def test_the_demo_shows_its_progress_and_result_alone():
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run([sys.executable, ROOT / "scripts/demo.py"], timeout=240, **merged)

    first, *progress, last = done.stdout.splitlines()
    assert first.startswith("Starting Spark"), done.stdout
    assert progress and all(line.startswith("Epoch ") for line in progress), done.stdout
    assert float(last.removeprefix("Held-out accuracy: ")) > 0.95


def test_nothing_else_is_printed_among_the_lines_of_the_check(tmp_path):
    variables = {key: value for key, value in os.environ.items() if key != "TF_CPP_MIN_LOG_LEVEL"}
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [sys.executable, "-m", "sparktf.check", "--master=local[2]"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, timeout=280, **merged)

    report = done.stdout[done.stdout.index("Driver ") :]
    headings = [line.split()[0] for line in report.splitlines() if line]
    expected = ["Driver", "Spark", "Confs", "Store", "Executors", "Slots", "Fit", "Transform"]
    assert headings == [*expected, "This"], done.stdout


def test_sparks_progress_bar_pauses_for_as_long_as_it_is_asked_to(tmp_path):
    code = """if True:
        import sys
        from pyspark.sql import SparkSession
        from sparktf._spark.progress_bar import without_progress_bar

        spark = SparkSession.builder.master("local[2]").getOrCreate()
        slow = "reflect('java.lang.Thread', 'sleep', 1500L)"
        with without_progress_bar(spark):
            spark.range(0, 2, 1, 2).selectExpr(slow).collect()
        print("afterwards", file=sys.stderr)
        spark.range(0, 2, 1, 2).selectExpr(slow).collect()
    """
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path
    )

    during, afterwards = done.stderr.split("afterwards")
    assert "[Stage" not in during and "[Stage" in afterwards
