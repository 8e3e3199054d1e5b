"""A trained model on PyTorch, and the ways to open it."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparktf.backends.trained import Trained
from sparktf.errors import SparkTFError
from sparktf.model.saved import files
from sparktf.store.location import Location

if TYPE_CHECKING:
    import keras

    from sparktf.backends.torch.network import Network
    from sparktf.copying.own_classes import OwnClasses


class TrainedModel(Trained):
    scoring_files, scores_with_sparktf = files.TORCH_MODEL, True

    def __init__(self, own_classes: "OwnClasses | None" = None) -> None:
        super().__init__()
        self.own_classes = own_classes

    @property
    def preprocess(self) -> Any:
        self.check_backend()
        return self.network().preprocess if self.has_preprocess else None

    def network(self) -> "Network":
        """Gives a new copy, whose optimizers have no values yet."""
        self.check_backend()
        from sparktf.backends.torch import settings
        from sparktf.backends.torch.saved import network_files

        own = self.own_classes.unchanged() if self.own_classes else {}
        with settings.in_force(self.notes.settings):
            return network_files.read(self.directory / files.TORCH_MODEL, own)

    def load_keras_model(self, optimizer_state: bool = True) -> "keras.Model":
        model = self.network().model
        from sparktf.copying.state import ModelState

        ModelState((self.directory / files.OPTIMIZERS).read_bytes()).restore(model)
        return model

    def export(self, destination: Location) -> None:
        if not destination.name.endswith(".keras"):
            raise SparkTFError(
                "A SavedModel or an .h5 file needs TensorFlow's backend. Give a path that ends in "
                ".keras, or use the export() of keras_model."
            )
        if self.has_preprocess:
            raise SparkTFError(
                "A .keras file cannot hold `preprocess`. Save the network alone with "
                "keras_model.save(), or log the whole model with sparktf.mlflow.log_model."
            )
        model = self.load_keras_model()
        from sparktf.backends.torch.saved import keras_exports

        with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
            local = Path(directory, destination.name)
            keras_exports.write(model, self.network().probe, local)
            destination.parent.make_directory(private=False)
            destination.upload(local)
