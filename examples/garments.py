"""Fine-tunes a ResNet-18 from ImageNet on Fashion-MNIST (Zalando Research). Needs keras-hub.

python examples/garments.py FOLDER   # with the four IDX files
"""

import argparse

import idx_files
import keras
import keras_hub
import numpy as np
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.sql import SparkSession

from sparktf import KerasEstimator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--rows", type=int, default=3200, help="to train on")
parser.add_argument("--plain", action="store_true", help="use Keras alone, to compare")
arguments = parser.parse_args()

train, test = (
    (np.repeat(images[:count, ..., None], 3, axis=-1), labels[:count])
    for (images, labels), count in zip(
        idx_files.load(arguments.folder), [arguments.rows, 1000], strict=True
    )
)

keras.utils.set_random_seed(0)
task = keras_hub.models.ImageClassifier.from_preset("hf://timm/resnet18.a1_in1k", num_classes=10)
task.preprocessor.image_size = (56, 56)
task.compile(keras.optimizers.Adam(1e-3))


def as_frame(images, labels):
    rows = zip(images.tolist(), labels.tolist(), strict=True)
    schema = "image array<array<array<short>>>, label int"
    return SparkSession.builder.getOrCreate().createDataFrame(rows, schema)


if arguments.plain:
    task.fit(*train, batch_size=32, shuffle=False)
    accuracy = (task.predict(test[0]).argmax(1) == test[1]).mean()
else:
    estimator = KerasEstimator(model=task, feature_cols=["image"], shuffle=False, num_workers=2)
    scored = estimator.fit(as_frame(*train)).transform(as_frame(*test))
    accuracy = MulticlassClassificationEvaluator(metricName="accuracy").evaluate(scored)
print(f"Held-out accuracy: {accuracy:.3f}")
