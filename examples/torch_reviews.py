"""Fine-tunes a Hugging Face classifier on film reviews. Needs torch and transformers.

    KERAS_BACKEND=torch python examples/torch_reviews.py FOLDER

FOLDER has rt-polarity.pos and rt-polarity.neg: the sentence polarity data of Bo Pang and Lillian
Lee (2005), as in NLTK's corpus `sentence_polarity`.
"""

import sys
from pathlib import Path

import keras
import pandas as pd
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.sql import SparkSession
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from sparktf import KerasEstimator

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class Classifier(keras.Model):
    def __init__(self):
        super().__init__()
        self.module = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2)

    def call(self, tokens, training=None):
        return self.module(**tokens).logits


tokenizer = AutoTokenizer.from_pretrained(NAME)


def tokenize(columns):
    texts = columns["text"].tolist()
    return dict(tokenizer(texts, padding=True, truncation=True, max_length=40, return_tensors="np"))


reviews = pd.DataFrame(
    {"text": line, "label": label}
    for label, ending in enumerate(["neg", "pos"])
    for line in Path(sys.argv[1], f"rt-polarity.{ending}").read_text("utf-8").splitlines()
).sample(frac=1, random_state=0)
spark = SparkSession.builder.getOrCreate()
test, train = map(spark.createDataFrame, [reviews[:1000], reviews[1000:2600]])

keras.utils.set_random_seed(0)
network = Classifier()
network.compile(keras.optimizers.Adam(1e-4), keras.losses.SparseCategoricalCrossentropy(True))
estimator = KerasEstimator(model=network, feature_cols=["text"], preprocess=tokenize, num_workers=2)
scored = estimator.fit(train).transform(test)
accuracy = MulticlassClassificationEvaluator(metricName="accuracy").evaluate(scored)
print(f"Held-out accuracy: {accuracy:.3f}")
