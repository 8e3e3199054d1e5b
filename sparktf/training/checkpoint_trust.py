"""Whether what a checkpoint holds for the callbacks may be loaded.

It may if this fit has signed it. An earlier fit's key is gone, so a run that is resumed has to be
in a directory of the user's own, or else hold no pickle.
"""

import json

from sparktf.cluster.keys import Key
from sparktf.errors import SparkTFError
from sparktf.store.location import Location
from sparktf.store.sealed import changed_error
from sparktf.training import plain_data
from sparktf.training.checkpoints import Checkpoint
from sparktf.training.plans import CheckpointPlan


def sign(checkpoint: Checkpoint, key: Key) -> None:
    checkpoint.state["signatures"] = {
        name: key.signature(name, content).hex() for name, content in _parts(checkpoint).items()
    }


def check(checkpoint: Checkpoint, file: Location, plan: CheckpointPlan, key: Key) -> None:
    signatures = checkpoint.state.get("signatures", {})
    if all(
        key.has_signed(name, content, bytes.fromhex(signatures.get(name, "")))
        for name, content in _parts(checkpoint).items()
    ):
        return
    if not plan.is_resumed:
        raise changed_error(file)
    if plan.other_owner is not None and checkpoint.pickles:
        raise SparkTFError(
            f"The run in {plan.directory} belongs to the user {plan.other_owner}, and its "
            "checkpoint holds pickles, which can run code. If you trust it, copy that directory "
            "into a store of your own, and set `store` to that."
        )


def _parts(checkpoint: Checkpoint) -> dict[str, bytes]:
    values = json.dumps(plain_data.encode(checkpoint.values, [])).encode()
    parts = {f"extras/{name}": content for name, content in checkpoint.extras.items()}
    return parts | {"values": values}
