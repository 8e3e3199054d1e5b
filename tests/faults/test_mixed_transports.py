"""A worker dies where some wait for it in shared memory, and others on the network."""

from functools import partial

import pytest

from sparktf.backends.tensorflow.collectives import connecting
from sparktf.cluster.launcher import launch
from sparktf.exchange import shared_memory
from tests.support.faults import Fault, kill_worker
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table

pytestmark = pytest.mark.full

ROWS = table(101)
MACHINES = "aab"


def on_two_machines(job, folder, worker):
    share = connecting.with_shared_memory

    def share_and_note(network):
        transport = share(network)
        (folder / f"transport-{worker.rank}").write_text(transport.name)
        return transport

    shared_memory.machine_identity = lambda: MACHINES[worker.rank]
    connecting.with_shared_memory = share_and_note
    return job(worker)


@pytest.mark.parametrize("network", ["strategy", "tls"])
def test_the_fit_outlives_a_kill_of_each_rank(spark, set_conf, monkeypatch, tmp_path, network):
    """Rank 0 speaks for its machine, rank 1 only through it, and rank 2 is alone."""

    def launch_on_two_machines(spark, workspace, job, *others):
        return launch(spark, workspace, partial(on_two_machines, job, tmp_path), *others)

    monkeypatch.setattr("sparktf.engine.fitting.launch", launch_on_two_machines)
    set_conf("spark.sparktf.transport", network)
    set_conf("spark.sparktf.checkpointSeconds", "0")
    kills = [Fault(tmp_path / f"pid-{rank}", kill_worker, rank, 3, rank) for rank in range(3)]
    reference = dense()

    estimator = quiet(reference, callbacks=kills, num_workers=3, batch_size=12, epochs=3)
    model = estimator.fit(frame_of(spark, ROWS))

    assert all(kill.marker.exists() for kill in kills)
    transports = [file.read_text().lower() for file in tmp_path.glob("transport-*")]
    assert transports == ["shared memory and tls"] * 3
    expected = reference.fit(ROWS["features"], ROWS["label"], 12, 3, shuffle=False, verbose=0)
    assert_same_weights(model.keras_model.get_weights(), reference.get_weights())
    assert model.history["loss"] == pytest.approx(expected.history["loss"], rel=1e-5)
