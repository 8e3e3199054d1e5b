"""`outliving_tokens.py SECONDS FOLDER`: a fit on HDFS whose worker waits, and is then killed.

The tokens that Spark has at the start and at the end are left in FOLDER.
"""

import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession

from sparktf.store import location
from tests.support.faults import Fault, kill_worker
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table

seconds, folder = float(sys.argv[1]), Path(sys.argv[2])
spark = SparkSession.builder.getOrCreate()
store = spark._jsc.hadoopConfiguration().get("fs.defaultFS") + "/user/alice/store"
rows, reference = table(), dense()


def note_secrets():
    user = spark._jvm.org.apache.hadoop.security.UserGroupInformation.getCurrentUser()
    for token in user.getCredentials().getAllTokens().toArray():
        (folder / f"{token.getPassword().hex()}.secret").touch()


def wait():
    """HDFS checks a token only when a client connects, as one does again after any outage."""
    time.sleep(seconds)
    location._open.cache_clear()
    assert location.Location.parse(store).exists()


note_secrets()
faults = [Fault(folder / "waited", wait), Fault(folder / "killed", kill_worker, epoch=1, batch=2)]
model = quiet(dense(), store=store, callbacks=faults, epochs=2, timeout=30).fit(
    frame_of(spark, rows)
)
model.export(f"{store}/model.keras")
note_secrets()

reference.fit(rows["features"], rows["label"], epochs=2, shuffle=False, verbose=0)
assert_same_weights(model.keras_model.get_weights(), reference.get_weights())
spark.stop()
