"""`secured_on_yarn.py FOLDER`: a fit that loses an executor, under dynamic allocation and TLS."""

import logging
import sys
from logging.handlers import BufferingHandler
from pathlib import Path

from pyspark.sql import SparkSession

import sparktf
from tests.support.faults import Fault
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table
from tests.support.own_strategy import own_strategy
from tests.support.processes import kill_executor

log = BufferingHandler(capacity=10_000)
logging.getLogger("sparktf").addHandler(log)
logging.getLogger("sparktf").setLevel(logging.INFO)
spark = SparkSession.builder.getOrCreate()
assert not spark._jsc.sc().getExecutorIds().size()
rows, reference = table(), dense()

kill = Fault(Path(sys.argv[1], "killed"), kill_executor, epoch=1, batch=2, rank=1)
model = quiet(dense(), callbacks=[kill], num_workers=2, epochs=2).fit(frame_of(spark, rows))

reference.fit(rows["features"], rows["label"], epochs=2, shuffle=False, verbose=0)
assert_same_weights(model.keras_model.get_weights(), reference.get_weights())
messages = "\n".join(record.getMessage() for record in log.buffer)
assert "Transport between workers: TLS" in messages, messages
assert messages.count("Relaunching") == 1, messages
assert sparktf.run(own_strategy, num_workers=2) == [10, 10]
spark.stop()
