"""One Jupyter kernel runs examples/digits.ipynb, and then what its user might do next."""

import os
import re
import signal
import threading

import nbformat
import pytest
import traitlets
from nbclient import NotebookClient

from tests.support.downloads import ROOT
from tests.support.processes import is_running
from tests.support.servers import QUICK_JVM, wait_until
from tests.support.snippets import snippet

pytestmark = pytest.mark.timeout(600)


class Client(NotebookClient):
    updates = traitlets.List()

    def process_message(self, message, cell, index):
        if message["msg_type"] == "update_display_data":
            self.updates.append(message["content"]["data"]["text/plain"])
        return super().process_message(message, cell, index)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def client(home):
    notebook = nbformat.read(ROOT / "examples/digits.ipynb", 4)
    client = Client(notebook, timeout=300)
    variables = {"IPYTHONDIR": str(home), "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables |= {
        "MLFLOW_TRACKING_URI": f"sqlite:///{home}/runs.db",
        "SPARK_SUBMIT_OPTS": QUICK_JVM,
    }
    with client.setup_kernel(cwd=str(home), env=os.environ | variables):
        for index, cell in enumerate(notebook.cells):
            client.execute_cell(cell, index)
        nbformat.write(notebook, home / "executed.ipynb")
        yield client


def run(client, source):
    cell = nbformat.v4.new_code_cell(source)
    client.nb.cells.append(cell)
    return client.execute_cell(cell, len(client.nb.cells) - 1).outputs


def value(client, source):
    return run(client, source)[-1].data["text/plain"]


def cell_with(client, text):
    return next(cell for cell in client.nb.cells if text in cell.source)


def test_the_example_shows_one_live_bar_one_figure_and_its_accuracy(client):
    (bar,) = cell_with(client, "estimator.fit").outputs
    (figure,) = cell_with(client, "plot_history").outputs

    assert len({state.partition("/")[0] for state in client.updates}) > 10
    assert re.match(r"Epoch 30/30 100%.* rows/s.*val_accuracy=0\.9", bar.data["text/plain"])
    assert "image/png" in figure.data
    assert float(cell_with(client, "AS accuracy").outputs[0].data["text/plain"]) > 0.95


def test_an_interrupt_ends_the_workers_and_keeps_the_session(client, home):
    kernel, marker = int(value(client, "os.getpid()"), 10), home / "worker"
    source = f"""
def note(logs):
    print(os.getpid(), file=open({str(marker)!r}, "a"), flush=True)
callback = keras.callbacks.LambdaCallback(on_train_begin=note)
endless = estimator.copy().setParams(epochs=10**6, callbacks=[callback], store="store")
try:
    endless.fit(train)
except KeyboardInterrupt:
    print("interrupted")"""

    def interrupt():
        wait_until(lambda: len(marker.read_text().split()) == 2, "both workers", 200)
        os.killpg(os.getpgid(kernel), signal.SIGINT)  # as Jupyter's stop button does

    threading.Thread(target=interrupt, daemon=True).start()

    assert "interrupted" in "".join(output.get("text", "") for output in run(client, source))
    wait_until(lambda: not any(map(is_running, marker.read_text().split())), "their end", 10)
    assert not os.listdir(home / "store")
    assert value(client, "digits.count()") == "1797"


def test_a_cell_run_again_changes_the_next_fit_only_and_mlflow_keeps_it(client):
    accuracy = cell_with(client, "AS accuracy")
    run(client, cell_with(client, "class Gate").source.replace("x * keras.ops.sigmoid(x)", "x * 0"))
    run(client, "from pyspark.ml import Pipeline")
    run(client, "pipeline = Pipeline(stages=[estimator.setParams(model=network, epochs=2)])")

    run(client, snippet("docs/notebooks.md", "mlflow"))

    assert value(client, "loaded.transform(test).select('prediction').distinct().count()") == "1"
    assert value(client, accuracy.source) == accuracy.outputs[0].data["text/plain"]
    history = "mlflow.MlflowClient().get_metric_history(logged.run_id, 'loss')"
    losses = value(client, f"[each.value for each in {history}]")
    assert losses == value(client, "loaded.stages[0].history['loss']")
