"""A fit that goes on from a trained model."""

from dataclasses import replace

from sparktf.backends.trained import Trained
from sparktf.engine.request import FitRequest
from sparktf.errors import SparkTFError


def continued(request: FitRequest, trained: Trained) -> FitRequest:
    from sparktf.model.fingerprint import weights_digest
    from sparktf.model.libraries import is_a

    if request.config:
        raise SparkTFError("`config` has no effect on a KerasModel. Leave it out.")
    earlier, preprocess = trained.signature, request.preprocess or trained.preprocess
    if request.preprocess:  # it may take other columns
        earlier = replace(earlier, features=())
    request = replace(request, earlier=earlier, earlier_notes=trained.notes)
    model = trained.to_train_on()
    digest = weights_digest(model if is_a(model, "Model") else model({}))
    return replace(request, model=model, preprocess=preprocess, earlier_digest=digest)
