"""Scores columns with a SavedModel, in one of Spark's Python workers."""

from functools import partial

from sparktf.backends.base import Score, Scoring
from sparktf.backends.tensorflow.scoring import cache
from sparktf.backends.tensorflow.scoring.importing import import_tensorflow


def load(scoring: Scoring) -> Score:
    signature = scoring.signature
    import_tensorflow(scoring.use_gpu, scoring.is_local)
    from sparktf.backends.tensorflow.scoring import running  # once TensorFlow has its settings

    adapt = partial(running.for_many_rows, signature, scoring.slice_rows)
    options = scoring.use_gpu, signature, scoring.settings
    serve = cache.load(scoring.model_id, scoring.fetch, adapt, *options)
    return partial(running.score, signature, serve)
