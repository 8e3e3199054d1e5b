"""Google's clients, and how their errors are retried and reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from sparktf.cloud.vertex.options import GoogleOptions
from sparktf.errors import SparkTFError, missing_extra

try:
    import google.auth
    import google.cloud.storage as storage
    from google.api_core import exceptions, retry
    from google.auth.exceptions import GoogleAuthError
    from google.cloud.aiplatform_v1 import JobServiceClient
    from google.cloud.devtools.cloudbuild_v1 import CloudBuildClient
    from google.cloud.logging_v2.services.logging_service_v2 import LoggingServiceV2Client
except ImportError as error:
    raise missing_extra(f"Vertex AI needs Google's clients ({error})", "gcp") from error

ENDPOINTS = {
    "jobs": "{region}-aiplatform.googleapis.com",
    "logs": "logging.googleapis.com",
    "builds": "cloudbuild.googleapis.com",
    "storage": "https://storage.googleapis.com",
}
is_transient = retry.if_exception_type(
    exceptions.ServiceUnavailable,
    exceptions.DeadlineExceeded,
    exceptions.InternalServerError,
    exceptions.ResourceExhausted,
)
# The job client has no retry and no time limit of its own. This is only for calls that are safe
# to repeat: creating a job twice would cost twice.
REPEATABLE: dict[str, Any] = {
    "timeout": 60,
    "retry": retry.Retry(is_transient, maximum=30, timeout=600),
}
_ADVICE = {
    exceptions.Forbidden: "Check that the API is enabled and that your account has a role for it.",
    exceptions.Unauthorized: "Log in with `gcloud auth application-default login`.",
    GoogleAuthError: "Log in with `gcloud auth application-default login`.",
    exceptions.TooManyRequests: "Ask for fewer or smaller machines, or raise the project's quota.",
    exceptions.NotFound: "Check the project, the region and the names you gave.",
}


@contextmanager
def calling_google(purpose: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.GoogleAPIError, GoogleAuthError) as error:
        advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), "")
        raise SparkTFError(f"Could not {purpose}: {error}\n{advice}".strip()) from error


class Clients:
    def __init__(self, options: GoogleOptions) -> None:
        self._credentials, project = options.credentials, options.project
        if self._credentials is None:
            with calling_google("find Google Cloud credentials"):
                scopes = ["https://www.googleapis.com/auth/cloud-platform"]
                self._credentials, default_project = google.auth.default(scopes)
            project = project or default_project
        if not project:
            raise SparkTFError(
                "Name the Google Cloud project with project= or GOOGLE_CLOUD_PROJECT."
            )
        self.project: str = project
        self.region = options.region

    @cached_property
    def jobs(self) -> Any:
        return JobServiceClient(**self._arguments("jobs"))

    @cached_property
    def logs(self) -> Any:
        return LoggingServiceV2Client(**self._arguments("logs"))

    @cached_property
    def builds(self) -> Any:
        return CloudBuildClient(**self._arguments("builds"))

    @cached_property
    def storage(self) -> Any:
        return storage.Client(self.project, **self._arguments("storage"))

    def _arguments(self, service: str) -> dict[str, Any]:
        endpoint = ENDPOINTS[service].format(region=self.region)
        return {"credentials": self._credentials, "client_options": {"api_endpoint": endpoint}}
