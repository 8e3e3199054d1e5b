import json
import re

import numpy as np
import pytest
from google.cloud import aiplatform_v1
from google.oauth2.credentials import Credentials
from grpc import StatusCode

from sparktf import SparkTFError, cloud
from sparktf.cloud.vertex import machine_types
from tests.support.containers import layers_of
from tests.support.google_cloud import TOKEN
from tests.support.projects import write_files
from tests.support.snippets import snippet

SCRIPT = 'my "train" $(x).py'
TRAIN = """
    import json, os, sys
    import keras, numpy, helper, only_for_the_job
    import sparktf.cloud

    assert sparktf.cloud.run(docker_config="auto") is None
    role = json.loads(os.environ["TF_CONFIG"])["task"]["type"]
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "zeros")])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(numpy.ones((4, 1)), numpy.array([0, 0, 4, 8.0]), batch_size=4, verbose=0)

    out = os.environ["AIP_CHECKPOINT_DIR"].replace("gs://", "/gcs/")
    os.makedirs(out, exist_ok=True)
    seen = {
        "weight": model.get_weights()[0].item(),
        "replicas": model.distribute_strategy.num_replicas_in_sync,
        "values": [helper.VALUE, only_for_the_job.VALUE, sparktf.__file__, *sys.argv[1:]],
        "files": sorted(set(os.listdir()) - {"__pycache__"}),
    }
    json.dump(seen, open(out + role, "w"))
    for number in range(5):
        print("line", number)
"""


@pytest.fixture
def submit(tmp_path, google, tools, registry, base_image, wheel_index):
    def run(source="", requirements=None, bucket=None, image=f"{registry}/train", **options):
        files = {SCRIPT: source, "helper.py": "VALUE = 1", ".env": "KEY=1"}
        files["key.json"] = json.dumps({"type": "service_account"})
        project = write_files(tmp_path / "project", files)
        if requirements:
            options["requirements_txt"] = tmp_path / "requirements.txt"
            options["requirements_txt"].write_text(wheel_index + requirements)
        docker = cloud.DockerConfig(image, base_image, image_build_bucket=bucket)
        options = {"project": "lab", "credentials": Credentials(TOKEN)} | options
        return cloud.run(project / SCRIPT, docker_config=docker, **options)

    return run


def test_a_chief_and_a_worker_train_together_from_the_image(submit, google, tmp_path, capsys):
    tensorboard = "projects/lab/locations/europe-west4/tensorboards/7"
    arguments = ["two words", '"$HOME"\n; x']
    google.refusals["ListLogEntries"] = [None, StatusCode.RESOURCE_EXHAUSTED]

    job = submit(
        TRAIN,
        "only_for_the_job",
        chief_config=cloud.COMMON_MACHINE_CONFIGS["CPU"],
        worker_config=cloud.COMMON_MACHINE_CONFIGS["T4_1X"],
        worker_count=1,
        entry_point_args=arguments,
        stream_logs=True,
        job_labels={"team": "vision"},
        service_account="trainer@lab.iam.gserviceaccount.com",
        region="europe-west4",
        output_dir="gs://runs/1",
        tensorboard=tensorboard,
    )

    out = tmp_path / "google/gcs/runs/1/checkpoints"
    chief, worker = (json.loads((out / role).read_text()) for role in ("chief", "worker"))
    assert chief == worker
    # One step towards the mean of all four labels, which no two of them have.
    np.testing.assert_allclose(chief["weight"], 0.1 * 2 * 3, rtol=1e-6)
    assert chief["replicas"] == 2
    assert chief["values"] == [1, 2, "/opt/sparktf/sparktf/__init__.py", *arguments]
    assert chief["files"] == ["helper.py", SCRIPT]
    printed = capsys.readouterr().err
    for pool in (0, 1):
        assert re.findall(rf"\[workerpool{pool}-0\] line (\d)", printed) == list("01234")
    assert printed.count("[service] Waiting for machines.") == 1
    sent = google.jobs[f"projects/lab/locations/europe-west4/customJobs/{job['job_id']}"]
    machines = [pool.machine_spec for pool in sent.job_spec.worker_pool_specs]
    assert [machine.machine_type for machine in machines] == ["n1-standard-4", "n1-standard-8"]
    assert machines[1].accelerator_type.name == "NVIDIA_TESLA_T4"
    assert sent.job_spec.worker_pool_specs[0].container_spec.image_uri == job["docker_image"]
    assert (dict(sent.labels), sent.job_spec.tensorboard) == ({"team": "vision"}, tensorboard)
    assert sent.job_spec.service_account.startswith("trainer@")
    assert job.state() == "SUCCEEDED"


def test_changed_code_reuses_the_layer_of_the_requirements(submit, google):
    google.has_machines = False
    first, second = (
        submit(code, "only_for_the_job")["docker_image"] for code in ("a = 1", "a = 2")
    )

    same = [a == b for a, b in zip(layers_of(first), layers_of(second), strict=True)]
    # The base, requirements.txt, pip's result and sparktf; then the directory and the program.
    assert same == [True] * 4 + [False] * 2


def test_cloud_build_and_a_script_that_fails(submit, google, storage, tools, capsys):
    (tools / "buildah").unlink()
    job = submit("\n{}['missing']", bucket="sources")

    with pytest.raises(SparkTFError, match=r"ended as FAILED\. The replica workerpool0-0 exited"):
        job.wait(timeout=200, stream_logs=True)

    printed = capsys.readouterr().err
    assert f'File "{SCRIPT}", line 2' in printed
    assert "[workerpool0-0] KeyError: 'missing'" in printed
    assert google.calls["CreateBuild"] == 1
    assert not storage.objects


def test_a_lost_answer_makes_one_job_which_can_be_cancelled(submit, google):
    google.has_machines = False
    google.lost_answers["CreateCustomJob"] = [StatusCode.UNAVAILABLE]
    google.refusals["GetCustomJob"] = [StatusCode.UNAVAILABLE, StatusCode.INTERNAL]

    job = submit()

    assert len(google.jobs) == 1
    with pytest.raises(SparkTFError, match=r"still PENDING after timeout=0\.1 s"):
        job.wait(timeout=0.1)
    job.cancel()
    with pytest.raises(SparkTFError, match="ended as CANCELLED"):
        job.wait()
    job.cancel()
    assert google.calls["CancelCustomJob"] == 1


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (StatusCode.PERMISSION_DENIED, "API is enabled"),
        (StatusCode.UNAUTHENTICATED, "gcloud auth"),
        (StatusCode.RESOURCE_EXHAUSTED, "quota"),
    ],
)
def test_a_refused_job_is_not_sent_again(submit, google, code, advice):
    google.refusals["CreateCustomJob"] = [code]
    with pytest.raises(SparkTFError, match=f"(?s)Could not create the job.*by the test.*{advice}"):
        submit()
    assert google.calls["CreateCustomJob"] == 1


def test_no_job_is_made_without_an_image(submit, google, storage, tools, wheel_index):
    with pytest.raises(SparkTFError, match=r"(?s)`buildah build` failed.*not_there"):
        submit(requirements="not_there")
    with pytest.raises(SparkTFError, match=r"(?s)ended with FAILURE: build step 0.*Its log: http"):
        submit(requirements="not_there", bucket="sources")
    with pytest.raises(SparkTFError, match=r"`buildah push` failed.*logged in"):
        submit(image=f"{storage.url.removeprefix('http://')}/no-registry")
    (tools / "buildah").unlink()
    with pytest.raises(SparkTFError, match="None of Docker, Podman and Buildah works"):
        submit()
    assert not google.jobs
    assert not storage.objects


def test_the_client_knows_every_accelerator_on_offer():
    for kind, counts in machine_types._TYPES.items():
        for count in counts:
            spec = machine_types.machine_spec(cloud.MachineConfig(1, 1, kind, count))
            assert aiplatform_v1.MachineSpec(spec).accelerator_count == count


def test_the_snippet_of_the_docs(
    google, tools, registry, base_image, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(write_files(tmp_path / "project", {"train.py": "print('trained')"}))
    docker = f"DockerConfig('{registry}/train', '{base_image}'), credentials=credentials"
    code = snippet("docs/cloud.md", "DockerConfig", {"DockerConfig()": docker})

    exec(code, {"cloud": cloud, "credentials": Credentials(TOKEN)})

    assert "[workerpool1-0] trained" in capsys.readouterr().err
