"""Tells a store's failures apart, since only one kind is worth another try."""

import errno
import re

from sparktf.errors import SparkTFError


class StoreError(SparkTFError):
    """A file operation failed. It is of no subclass if the call itself cannot work."""

    advice = ""


class NotFoundError(StoreError):
    """The store has answered that the file is not there. No other failure means that."""


class NotAllowedError(StoreError):
    advice = "Give the job's user the right to do that there, or use another place."


class NoTokenError(NotAllowedError):
    advice = (
        "HDFS wants a valid delegation token or Kerberos ticket. Start Spark with --principal and "
        "--keytab, so that it renews its tokens, and name this file system in "
        "spark.kerberos.access.hadoopFileSystems unless it is the default one. In local mode, or "
        "on a Spark Connect client, run kinit."
    )


class FullError(StoreError):
    advice = "The store is full. Free some space there, or use a larger one."


class UnavailableError(StoreError):
    """The store gave no answer, or one that may be different next time."""


# Clients of remote stores give the kind in words only. The first match counts.
_WORDS: list[tuple[type[StoreError], str]] = [
    (UnavailableError, r"rate ?limit|RESOURCE_EXHAUSTED|Slow_?Down|Request_?Timeout"),
    (NoTokenError, r"InvalidToken\b.*\btoken\b|GSS_S_(NO_CRED|CREDENTIALS_EXPIRED)|Ticket expired"),
    (FullError, r"No space left|quota\b.*\bexceeded|QuotaExceeded|Storage_?Full"),
    (
        NotAllowedError,
        r"Access_? ?Denied|Permission[_ ]denied|AccessControlException|Forbidden"
        r"|Invalid_?Access_?Key_?Id|Signature_?Does_?Not_?Match|ExpiredToken|UNAUTHENTICATED"
        r"|Authori[sz]ation(Failure|\w+Mismatch)|AuthenticationFailed|HTTP status 40[13]"
        r"|Unable to locate credentials|Failed to get token|AADSTS\d+",
    ),
    (NotFoundError, r"No_?Such_?Bucket|ContainerNotFound"),
    (StoreError, r"HTTP status 400|Bad Request|\(InvalidArgument\)|is a directory"),
]
_NUMBERS: dict[int | None, type[StoreError]] = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT], FullError),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], NotAllowedError),
    **dict.fromkeys([errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP], StoreError),
    **dict.fromkeys([errno.ENAMETOOLONG, errno.EINVAL, errno.ENOTSUP, errno.EFBIG], StoreError),
}
_MISUSE = (ValueError, TypeError, LookupError, AttributeError, NotImplementedError)


def is_below_own_directory(path: str) -> bool:
    """Whether the path is in the directory of one of sparktf's jobs or runs.

    There the store has worked before, so a parent that is no directory is a mount gone away.
    """
    return bool(re.search(r"/sparktf-(job|run)-", path))


def kind_of(error: Exception, path: str = "") -> type[StoreError]:
    """Returns the class of StoreError that stands for a file system's error.

    What is not known to be lasting counts as passing. Words that come from `path` are ignored.
    """
    if isinstance(error, FileNotFoundError):
        return NotFoundError
    if isinstance(error, PermissionError):
        return NotAllowedError
    if isinstance(error, NotADirectoryError) and is_below_own_directory(path):
        return UnavailableError
    text = str(error).replace(path.strip("/"), "")
    for kind, words in _WORDS:
        if re.search(words, text, re.I):
            return kind
    if isinstance(error, OSError):
        return _NUMBERS.get(error.errno, UnavailableError)
    return StoreError if isinstance(error, _MISUSE) else UnavailableError
