"""The one exception type that sparktf raises."""


class SparkTFError(Exception):
    """Something sparktf was asked to do cannot be done. The message names the cause."""


def check_format_version(what: str, found: int, supported: int) -> None:
    if found > supported:
        raise SparkTFError(
            f"{what} has format version {found}, and this sparktf reads up to version "
            f"{supported}. Upgrade sparktf to open it."
        )


def missing_extra(problem: str, extra: str) -> SparkTFError:
    return SparkTFError(f"{problem}. Install sparktf with its `{extra}` extra.")


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, like "1 row" or "1,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
