"""Scores columns with a SavedModel, in one of Spark's Python workers."""

from functools import partial

import numpy as np

from sparktf.backends.base import Score, Scoring
from sparktf.backends.tensorflow.scoring import cache
from sparktf.columns.arrays import Columns


def load(scoring: Scoring) -> Score:
    signature = scoring.signature
    options = scoring.use_gpu, scoring.is_local, signature, scoring.settings
    serve = cache.load(scoring.model_id, scoring.fetch, partial(_for_many_rows, scoring), *options)
    from sparktf.backends.tensorflow.signature import tensors  # once TensorFlow has its settings

    def score(columns: Columns) -> list[np.ndarray]:
        result = serve(tensors.converted(signature, columns))
        return list(map(np.asarray, tensors.flat_outputs(signature, result)))

    return score


def _for_many_rows(scoring: Scoring, serve: cache.Serve) -> cache.Serve:
    from sparktf.backends.tensorflow.scoring.slicing import in_slices
    from sparktf.backends.tensorflow.signature.tensors import serving_spec

    signature = scoring.signature
    # TensorFlow 1's variables cannot enter a loop.
    if signature.entry or signature.trims_padding or not signature.has_fixed_shapes:
        return serve
    return in_slices(serve, serving_spec(signature), scoring.slice_rows)
