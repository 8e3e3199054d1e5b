"""Google Cloud Storage, through pyarrow."""

from collections.abc import Mapping
from datetime import timedelta

from pyarrow import fs

from sparktf.store.files import Bucket, Files
from sparktf.store.unsupported_settings import read_only_for, warn_unsupported

_OWN_CREDENTIALS = (".keyfile", ".private.key", ".refresh.token", ".provider", ".provider.impl")


def open_gcs(bucket: str, settings: Mapping[str, str]) -> Files:
    for name in settings:
        if name.startswith(("fs.gs.", "google.cloud.")) and name.endswith(_OWN_CREDENTIALS):
            warn_unsupported(name, f"gs://{bucket}", "It uses Application Default Credentials.")
    arrow = fs.GcsFileSystem(
        target_service_account=settings.get("fs.gs.auth.impersonation.service.account"),
        retry_time_limit=timedelta(seconds=10),  # by default 15 minutes, whatever `timeout` is
    )
    encryption = [name for name in settings if name.startswith("fs.gs.encryption.")]
    return read_only_for(Bucket(arrow, bucket), encryption)
