"""What users do with a store, beyond `store_contract`."""

import re

import pytest

from sparktf import KerasModel, SparkTFError
from tests.support.faults import Fault
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table


def check_fit_resume_and_export(spark, root, folder):
    rows = table(48)
    failing, restarted = Fault(folder / "a", lambda: 1 / 0, epoch=2), Fault(folder / "b", print)
    estimator = quiet(dense(), store=f"{root}/store", num_workers=2, epochs=3)
    with pytest.raises(SparkTFError, match="ZeroDivisionError") as caught:
        estimator.setParams(callbacks=[failing]).fit(frame_of(spark, rows))

    run_id = re.search(r'fit again with run_id="(.+)"', str(caught.value))[1]
    model = estimator.setParams(run_id=run_id, callbacks=[restarted]).fit(frame_of(spark, rows))
    for _ in range(2):
        model.export(f"{root}/exports/model.keras")

    reference = dense()
    reference.fit(rows["features"], rows["label"], epochs=3, shuffle=False, verbose=0)
    loaded = KerasModel(model=f"{root}/exports/model.keras")
    assert_same_weights(loaded.keras_model.get_weights(), reference.get_weights())
    assert not restarted.marker.exists()
