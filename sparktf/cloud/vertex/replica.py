"""The image's entry point: `python -m sparktf.cloud.vertex.replica PROGRAM [ARGUMENT ...]`."""

import json
import os
import sys
from pathlib import Path

from sparktf.cloud.program import Program


def with_chief(tf_config: str) -> str:
    """Returns TF_CONFIG with "master" renamed to "chief".

    Vertex AI calls the first replica "chief" or "master". Strategies know only "chief".
    """
    config = json.loads(tf_config)
    if "master" in config["cluster"]:
        config["cluster"]["chief"] = config["cluster"].pop("master")
    if config["task"]["type"] == "master":
        config["task"]["type"] = "chief"
    return json.dumps(config)


def main(program_file: str, *arguments: str) -> None:
    from sparktf.backends.tensorflow.patches.strategies import let_keras_use_several_workers

    if "TF_CONFIG" in os.environ:
        os.environ["TF_CONFIG"] = with_chief(os.environ["TF_CONFIG"])
    let_keras_use_several_workers()
    Program(**json.loads(Path(program_file).read_text())).run(Path.cwd(), arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
