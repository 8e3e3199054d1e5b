"""Fine-tunes MiniLM with LoRA to tell good film reviews from bad ones. Needs keras-hub.

    python examples/reviews.py FOLDER

FOLDER has rt-polarity.pos and rt-polarity.neg: the sentence polarity data of Bo Pang and Lillian
Lee (2005), as in NLTK's corpus `sentence_polarity`.
"""

import argparse
from pathlib import Path

import keras
import keras_hub
import pandas as pd
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.sql import SparkSession

from sparktf import KerasEstimator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--rows", type=int, default=3200, help="to train on")
parser.add_argument("--plain", action="store_true", help="use Keras alone, to compare")
arguments = parser.parse_args()

reviews = pd.DataFrame(
    {"text": line, "label": label}
    for label, ending in enumerate(["neg", "pos"])
    for line in (arguments.folder / f"rt-polarity.{ending}").read_text("utf-8").splitlines()
).sample(frac=1, random_state=0)
test, train = reviews[:1000], reviews[1000 : 1000 + arguments.rows]

keras.utils.set_random_seed(0)
preset = "hf://sentence-transformers/all-MiniLM-L6-v2"
task = keras_hub.models.TextClassifier.from_preset(preset, num_classes=2)
task.preprocessor.sequence_length = 40
task.backbone.enable_lora(4)
task.compile(keras.optimizers.Adam(2e-3))

if arguments.plain:
    task.fit(train.text.tolist(), train.label.to_numpy(), batch_size=32, shuffle=False)
    accuracy = (task.predict(test.text.tolist()).argmax(1) == test.label).mean()
else:
    spark = SparkSession.builder.getOrCreate()
    estimator = KerasEstimator(model=task, feature_cols=["text"], shuffle=False, num_workers=2)
    scored = estimator.fit(spark.createDataFrame(train)).transform(spark.createDataFrame(test))
    accuracy = MulticlassClassificationEvaluator(metricName="accuracy").evaluate(scored)
print(f"Held-out accuracy: {accuracy:.3f}")
