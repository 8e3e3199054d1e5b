"""Fine-tunes timm's ResNet-18 on PNGs of Fashion-MNIST (Zalando Research). Needs torch and timm.

KERAS_BACKEND=torch python examples/torch_garments.py FOLDER   # with the four IDX files
"""

import io
import sys

import idx_files
import keras
import numpy as np
import timm
from PIL import Image
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.sql import SparkSession

from sparktf import KerasEstimator


class Classifier(keras.Model):
    def __init__(self):
        super().__init__()
        self.module = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)

    def call(self, pixels, training=None):
        return self.module(pixels)


def decode(columns):
    images = [Image.open(io.BytesIO(each)).convert("RGB") for each in columns["image"]]
    pixels = np.array([each.resize((56, 56)) for each in images], "float32")
    return pixels.transpose(0, 3, 1, 2) / 127.5 - 1


def as_png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


spark = SparkSession.builder.getOrCreate()
train, test = (
    spark.createDataFrame(
        zip(map(as_png, images[:count]), labels[:count].tolist(), strict=True), ["image", "label"]
    )
    for (images, labels), count in zip(idx_files.load(sys.argv[1]), [1600, 1000], strict=True)
)

keras.utils.set_random_seed(0)
network = Classifier()
network.compile(keras.optimizers.Adam(1e-3), keras.losses.SparseCategoricalCrossentropy(True))
estimator = KerasEstimator(model=network, feature_cols=["image"], preprocess=decode, num_workers=2)
scored = estimator.fit(train).transform(test)
accuracy = MulticlassClassificationEvaluator(metricName="accuracy").evaluate(scored)
print(f"Held-out accuracy: {accuracy:.3f}")
