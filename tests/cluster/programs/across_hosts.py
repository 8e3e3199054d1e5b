"""`across_hosts.py HOME`: runs on the head of tests.support.hosts, where the switch is."""

import json
import logging
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import keras
import pytest
from pyspark.sql import SparkSession

from sparktf import SparkTFError, run
from tests.support.faults import Fault
from tests.support.hosts import WORKERS
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table
from tests.support.own_strategy import own_strategy
from tests.support.processes import kill_executor

home, switch, relaunches = Path(sys.argv[1]), f"/proc/{os.getpid()}/ns/net", []
transports = set()


def isolate_workers(state):
    """Their packets to each other vanish without an answer. Both still reach the head."""
    for port in ("port0", "port1"):
        command = ["bridge", "link", "set", "dev", port, "isolated", state]
        subprocess.run(["nsenter", f"--net={switch}", *command], check=True)


def mend_link_on_relaunch(record):
    transports.add(getattr(record, "transport", None))
    if "Relaunching" in record.getMessage():
        relaunches.append(record.getMessage())
        isolate_workers("off")
    return True


def check_addresses(logs):
    addresses = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"]
    assert sorted(address.partition(":")[0] for address in addresses) == list(WORKERS)


logging.getLogger("sparktf").addFilter(mend_link_on_relaunch)
logging.getLogger("sparktf").setLevel(logging.INFO)
spark = SparkSession.builder.getOrCreate()
rows, reference = table(), dense()
frame = frame_of(spark, rows)

with pytest.raises(SparkTFError, match="cannot see what the driver wrote"):
    quiet(dense(), store=home / "unshared").fit(frame)

callbacks = [
    keras.callbacks.LambdaCallback(on_train_begin=check_addresses),
    Fault(home / "killed", kill_executor, epoch=1, batch=2, rank=1),
    Fault(home / "cut", partial(isolate_workers, "on"), epoch=2, batch=1),
]
options = {"num_workers": 2, "epochs": 4, "timeout": 30, "store": home / "store"}
model = quiet(dense(), callbacks=callbacks, **options).fit(frame)

reference.fit(rows["features"], rows["label"], epochs=4, shuffle=False, verbose=0)
assert_same_weights(model.keras_model.get_weights(), reference.get_weights())
killed, cut = relaunches
assert "Rank 1 on 10.0.0." in killed and "executor" in killed, killed
assert "could not reach rank" in cut or "timed out" in cut, cut
assert transports == {None, spark.conf.get("spark.sparktf.transport", "TLS")}
assert not os.listdir(home / "store")

spark.conf.set("spark.sparktf.store", str(home / "store"))
assert run(own_strategy, num_workers=2) == [10, 10]
spark.stop()
