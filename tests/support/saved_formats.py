"""Writes the fixtures of the current format: `python -m tests.support.saved_formats FOLDER`.

Run it once for each new format version. Fixtures of earlier versions are never rewritten.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import keras
from pyspark.ml import Pipeline

from sparktf.orca import Estimator
from tests.support.models import classifier, frame_of, quiet, table
from tests.support.sessions import Sessions

ROWS = table(24)


def estimator(**params):
    """Holds no function of its own, whose pickle would be tied to one version of Python."""
    network = classifier(optimizer=keras.optimizers.SGD(0.1, momentum=0.9))
    stop = keras.callbacks.EarlyStopping("loss", patience=9)
    return quiet(network, batch_size=8, epochs=2, callbacks=[stop]).setParams(**params)


def save_from_orca(path):
    network = estimator().getOrDefault("model")
    network.fit(ROWS["features"], ROWS["label"], 8, 2, shuffle=False, verbose=0)
    Estimator.from_keras(network).save(path)


def main(folder):
    frame = frame_of(Sessions().get(), ROWS)
    with tempfile.TemporaryDirectory() as store:
        Pipeline(stages=[estimator()]).save(str(folder / "pipeline"))
        fitted = Pipeline(stages=[estimator(run_id="kept", store=store, num_workers=2)]).fit(frame)
        fitted.save(str(folder / "pipeline-model"))
        unwanted = shutil.ignore_patterns("log-*")
        shutil.copytree(store, folder / "store", ignore=unwanted)
    save_from_orca(folder / "orca-model")
    for checksum in folder.rglob(".*.crc"):
        checksum.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
