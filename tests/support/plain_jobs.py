"""Launches a function on real workers, without Keras."""

from functools import partial

from sparktf.cluster.launcher import launch
from sparktf.cluster.output import show_output
from sparktf.store.location import Location
from sparktf.store.workspace import open_workspace


def launch_job(spark, store, job, resources, warm):
    with open_workspace(Location.parse(str(store))) as workspace:
        show = partial(show_output, verbose=False)
        return launch(spark, workspace, job, resources, show, "a test", warm)
