"""What a Spark worker process does for `sparktf.cloud.run`."""

import json
import os
import tarfile
from dataclasses import dataclass

from sparktf.cloud import requirements
from sparktf.cloud.program import Program
from sparktf.cluster.worker import Worker
from sparktf.scripts.jobs import joined
from sparktf.store.sealed import SealedFile


@dataclass(frozen=True)
class ReplicaJob:
    program: Program
    archive: SealedFile
    requirements: str | None
    arguments: tuple[str, ...]

    def __call__(self, worker: Worker) -> None:
        directory = worker.scratch / "app"
        directory.mkdir()
        with self.archive.reading() as file, tarfile.open(fileobj=file, mode="r|") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from 3.10.12
            archive.extractall(directory)
        if self.requirements is not None:
            requirements.install(self.requirements, directory, worker.scratch / "environment")
        with joined(worker, has_cluster=worker.size > 1):
            if worker.size > 1:
                _name_roles_as_vertex_does(worker.rank)
            self.program.run(directory, self.arguments)


def _name_roles_as_vertex_does(rank: int) -> None:
    chief, *workers = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"]
    task = {"type": "worker", "index": rank - 1} if rank else {"type": "chief", "index": 0}
    cluster = {"chief": [chief], "worker": workers}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
