"""BigDL Orca's and Analytics Zoo's interface. See docs/migrating.md."""

from sparktf._backend import check_has_tensorflow

check_has_tensorflow("sparktf.orca", "Use KerasEstimator, which also runs on PyTorch.")

from sparktf.orca.context import init_orca_context, stop_orca_context  # noqa: E402
from sparktf.orca.estimator import Estimator  # noqa: E402

__all__ = ["Estimator", "init_orca_context", "stop_orca_context"]
