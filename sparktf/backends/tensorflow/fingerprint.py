"""Fingerprints of `preprocess`, and of a model as earlier formats of a run made it."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.copying import keras_files
from sparktf.backends.tensorflow.copying.trainability import Trainability
from sparktf.backends.tensorflow.signature import graphs, tensors
from sparktf.model.fingerprint import described, digest_of, settings_from
from sparktf.model.signature import Signature


def fingerprint_before_format_3(
    model: keras.Model, config: Mapping[str, Any], is_from_function: bool
) -> str:
    """Returns the model's fingerprint as runs before format 3 computed it.

    Those runs described a model that was given as an object by its copy from a .keras file.
    """
    if not is_from_function:
        with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
            file = Path(directory, "model.keras")
            objects, trainability = keras_files.save(model, file), Trainability.of(model)
            model = keras_files.load(file, objects, optimizer_state=False)
        trainability.apply(model)
    return digest_of(described(model, config, lambda layer: settings_from(layer.get_config)))


def preprocess_fingerprint(preprocess: Any, signature: Signature) -> dict[str, str]:
    """Returns a digest of the traced `preprocess`, under a key that names the libraries' versions.

    So an upgrade that traces it differently does not bar a resume.
    """
    if preprocess is None:
        return {}
    traced = tensors.traced(preprocess, tensors.serving_spec(signature))
    return {f"preprocess {tf.__version__} {keras.__version__}": graphs.digest(traced)}
