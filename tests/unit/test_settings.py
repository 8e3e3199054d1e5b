from types import SimpleNamespace

import pytest

from sparktf import SparkTFError
from sparktf._spark import settings


def cache_bytes(value):
    return settings.cache_bytes(SimpleNamespace(conf={settings.CACHE_SIZE: value}))


@pytest.mark.parametrize(
    ("value", "expected"), [(None, 2**29), ("8k", 8192), (" 2GB ", 2**31), ("1t", 2**40)]
)
def test_the_cache_size_is_written_as_spark_writes_sizes(value, expected):
    assert cache_bytes(value) == expected


@pytest.mark.parametrize("value", ["512", "0m", "1.5g", "-1g", "much"])
def test_any_other_cache_size_is_refused(value):
    with pytest.raises(SparkTFError, match="must be like 512m or 2g"):
        cache_bytes(value)
