"""Scores columns with a SavedModel, in one of Spark's Python workers."""

from functools import partial

from sparktf.backends.base import Score, SentModel
from sparktf.backends.tensorflow.scoring.importing import import_tensorflow
from sparktf.model.signature import Signature


def load(sent: SentModel, signature: Signature, slice_rows: int) -> Score:
    import_tensorflow(sent.use_gpu, sent.is_local)
    # Only now, since TensorFlow reads its settings when it is imported.
    from sparktf.backends.tensorflow.scoring import cache, running

    adapt = partial(running.for_many_rows, signature, slice_rows)
    serve = cache.load(sent.model_id, sent.fetch, adapt, sent.use_gpu, signature, sent.settings)
    return partial(running.score, signature, serve)
