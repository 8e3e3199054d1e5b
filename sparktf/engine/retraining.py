"""A fit that goes on from a trained model."""

from dataclasses import replace

from sparktf.engine.request import FitRequest
from sparktf.errors import SparkTFError
from sparktf.model.saved.trained_model import TrainedModel


def continued(request: FitRequest, trained: TrainedModel) -> FitRequest:
    from sparktf.model import gpus

    if request.config:
        raise SparkTFError("`config` has no effect on a KerasModel. Leave it out.")
    gpus.hide_from_driver()
    earlier, preprocess = trained.signature, request.preprocess or trained.preprocess
    if request.preprocess:  # it may take other columns
        earlier = replace(earlier, features=())
    request = replace(request, earlier=earlier, earlier_notes=trained.notes)
    return replace(request, model=trained.to_train_on(), preprocess=preprocess)
