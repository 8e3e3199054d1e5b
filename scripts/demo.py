"""Runs the digits example, with what TensorFlow and the JVM print kept in build/demo.log."""

import os
import runpy
import sys
import warnings
from pathlib import Path

ROOT = Path(__file__).parents[1]
LOG = ROOT / "build/demo.log"

LOG.parent.mkdir(exist_ok=True)
# Native code and child processes write to descriptor 2. Progress and errors go to `sys.stderr`.
sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
with LOG.open("w") as log:
    os.dup2(log.fileno(), 2)
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
print("Starting Spark and TensorFlow. Their own messages go to build/demo.log.", flush=True)
runpy.run_path(str(ROOT / "examples/digits.py"), run_name="__main__")
