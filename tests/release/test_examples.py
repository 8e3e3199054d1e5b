"""The examples and the docs' snippets run as written. They share one SparkSession."""

import gzip
import re
import runpy
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn import datasets

import sparktf
from tests.support.models import classifier, frame_of, table
from tests.support.snippets import snippet

ROOT = Path(__file__).parents[2]
# In this order, since each uses names of those before it.
TOPICS = ["training", "columns", "faults", "elastic", "tables", "experiments", "saving", "keras2"]
TOPICS += ["time-series"]
PAGES = ["README.md", *(f"docs/{topic}.md" for topic in TOPICS)]


@pytest.fixture
def accuracy_of(spark, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return float(re.search(r"Held-out (?:accuracy|AUC): (.*)", capsys.readouterr().out)[1])

    return run


@pytest.mark.full
def test_ionosphere(accuracy_of, tmp_path):
    x, y = datasets.load_breast_cancer(return_X_y=True)
    rows = pd.DataFrame(np.hstack([x, x[:, :4]])).apply(
        lambda each: (each - each.mean()) / each.std()
    )
    rows.assign(label=np.where(y, "g", "b")).to_csv(tmp_path / "a.csv", header=False, index=False)
    assert accuracy_of("ionosphere.py", tmp_path / "a.csv", "--splits=1", "--epochs=30") > 0.9


@pytest.mark.full
def test_lenet(accuracy_of, tmp_path):
    digits = datasets.load_digits()
    images = np.pad(np.kron(digits.images * 15, np.ones((3, 3))), [(0, 0), (2, 2), (2, 2)])
    for part, rows in (("train", slice(200, None)), ("t10k", slice(200))):
        for name, header, values in (
            ("images-idx3", 16, images),
            ("labels-idx1", 8, digits.target),
        ):
            content = bytes(header) + values[rows].astype("uint8").tobytes()
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    assert accuracy_of("lenet.py", tmp_path, "--epochs=4") > 0.8


def test_encoded_images(accuracy_of):
    assert accuracy_of("encoded_images.py") > 0.9


@pytest.fixture
def own_mlflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/runs.db")
    yield
    sparktf.mlflow.autolog(disable=True)
    mlflow.set_tracking_uri(None)


def test_the_tutorial(spark, tmp_path, own_mlflow):
    names = {"__name__": "__main__"}
    exec(snippet("docs/tutorial.md", changes={'"delay-model"': repr(str(tmp_path / "m"))}), names)

    assert names["model"].classes == ["fine", "late"]
    assert names["auc"] > 0.68
    (served,) = names["served"].predict(names["flight"])["probability"]
    scored = names["model"].transform(spark.createDataFrame(names["flight"])).first()
    np.testing.assert_allclose(served, scored.probability, atol=1e-6)


@pytest.mark.full
def test_flights(accuracy_of, own_mlflow):
    assert accuracy_of("flights.py", 2) > 0.75


@pytest.mark.full
def test_departures(spark, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["departures.py"])
    runpy.run_path(str(ROOT / "examples/departures.py"), run_name="__main__")
    own, naive = re.search(r"RMSE: ([\d.]+), and ([\d.]+)", capsys.readouterr().out).groups()
    assert float(own) < 0.9 * float(naive)


@pytest.mark.full
def test_two_towers(accuracy_of, caplog):
    assert accuracy_of("two_towers.py") > 0.5
    assert "one worker trains it" not in caplog.text


def test_mixed_table(accuracy_of, tmp_path):
    wine = datasets.load_wine(as_frame=True).frame
    wine["hue"] = pd.qcut(wine["hue"], 3, ["pale", "rosé", "deep"])
    wine.loc[::20, ["hue", "ash"]] = None
    wine.to_csv(tmp_path / "wine.csv", index=False)
    assert accuracy_of("mixed_table.py", tmp_path / "wine.csv", "target") > 0.85


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "pages", [PAGES[:1], pytest.param(PAGES, marks=pytest.mark.full)], ids=["readme", "all"]
)
def test_the_snippets_of_the_docs(spark, tmp_path, own_mlflow, capsys, pages):
    names = {"__name__": "__main__"}
    for page in pages:
        # Spark resolves a relative path against the directory in which its JVM started.
        code = snippet(page).replace('"saved-pipeline"', repr(str(tmp_path / "saved")))
        exec(compile(code, page, "exec"), names)
    assert float(capsys.readouterr().out.splitlines()[0]) > 0.99


def test_the_snippets_of_the_other_interfaces(spark, tmp_path, monkeypatch, capsys):
    """Orca takes the running session for the cluster, which the cluster tests start for real."""
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("import sys; print(len(globals().get('train', '')), sys.argv[1:])")
    Path("requirements.txt").write_text("--no-index\nnumpy")
    rows = table(640)

    def batches(config, batch_size):
        return tf.data.Dataset.from_tensor_slices((rows["features"], rows["label"])).batch(
            batch_size
        )

    names = {"model_creator": lambda config: classifier(), "frame": frame_of(spark, rows)}
    names |= {"train_creator": batches, "test_creator": batches}
    exec(snippet("docs/migrating.md", changes={"hdfs:///models": tmp_path}), names)
    exec(snippet("docs/kubernetes.md"), names)
    exec(snippet("docs/cloud.md", "import", {"worker_count=3": "worker_count=1"}), names)

    assert names["scores"]["validation_loss"] < 0.1
    assert Path("lenet/saved_model.pb").exists()
    printed = capsys.readouterr().err
    assert "[rank 1] 640 ['--fast']" in printed
    assert "[rank 1] 0 []" in printed
