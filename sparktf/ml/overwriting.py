"""Overwrites a saved stage so that, whenever that fails, the path holds the old one or the new.

Few stores can swap directories. But Spark reads any one file in `metadata/`, and ours names the
folder that has the rest. So the new stage is saved in a folder of its own, its metadata joins the
old, and only then is the old removed.
"""

import uuid
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from sparktf._spark import compat, hadoop
from sparktf.ml import remote_files
from sparktf.store.location import Location

_METADATA = "metadata"


def has_stage(spark: SparkSession, path: str) -> bool:
    if compat.context_of(spark) is None:
        return hadoop.has_match(spark, f"{path}/{_METADATA}")
    return hadoop.JvmPath.of(spark, f"{path}/{_METADATA}").exists()


def new_folder() -> str:
    return f"saved-{uuid.uuid4().hex[:12]}"


def switch_to(spark: SparkSession, path: str, folder: str) -> None:
    """Makes the stage in that folder of `path` the current one, and removes the old.

    Call it once the whole stage has been saved there.
    """
    if compat.context_of(spark) is None:
        stage = remote_files.stage_directory(spark, f"{path}/{folder}").parent
        remote_files.on_executor(spark, partial(_switch, stage, folder), "saving")
    else:
        _switch(hadoop.JvmPath.of(spark, path), folder)


def _switch(stage: "Location | hadoop.JvmPath", folder: str) -> None:
    new: Any = stage / folder / _METADATA
    (written,) = (each for each in new.children() if each.name.startswith("part-"))
    written.move_to(stage / _METADATA / f"part-{folder}")
    new.remove()
    kept = (_METADATA, folder, f"part-{folder}")
    for directory in (stage / _METADATA, stage):
        for each in directory.children():
            if each.name not in kept:
                each.remove()
