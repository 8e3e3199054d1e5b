"""The versions that matter to sparktf, found without importing the libraries."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata

import pyspark

import sparktf

_OTHERS = ("numpy", "pandas", "pyarrow", "cloudpickle")


def installed_versions(libraries: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """Returns the version of each library that matters, or "missing".

    `libraries` are those of the driver's backend.
    """
    versions = {"sparktf": sparktf.__version__, "Python": platform.python_version()}
    versions["pyspark"] = pyspark.__version__
    for library, names in {**libraries, **{name: (name,) for name in _OTHERS}}.items():
        versions[library] = "missing"
        for name in names:
            with suppress(metadata.PackageNotFoundError):
                versions[library] = metadata.version(name)
    return versions


def listed(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{library} {version}" for library, version in versions.items())
