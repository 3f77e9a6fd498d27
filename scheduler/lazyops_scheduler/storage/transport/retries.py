"""Which failures of a request are transient, and trying again after those."""

from __future__ import annotations

import asyncio
import random
import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from lazyops_scheduler.storage.redaction import causes

T = TypeVar("T")

DEFAULT_RETRIES = 8
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 15.0
"""Seconds. Each pause is up to twice the one before, so the default retries span about ten seconds."""
_TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_BROKEN_CONNECTIONS = {
    "builtins": ("TimeoutError", "ConnectionError"),
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "botocore.exceptions": ("ConnectionError", "HTTPClientError", "IncompleteReadError"),
    "botocore.parsers": ("ResponseParserError",),
    "azure.core.exceptions": ("ServiceRequestError", "ServiceResponseError", "IncompleteReadError"),
}
_TRANSIENT_CODES = re.compile(
    r"\w*Throttl\w*|SlowDown|TooManyRequests\w*|RequestTimeout\w*|PriorRequestNotComplete|TransactionInProgress\w*"
    r"|(Request|Bandwidth|)LimitExceeded\w*|ProvisionedThroughputExceeded\w*|XAmzContentSHA256Mismatch"
)
"""The codes that botocore or s3fs retries, though S3 and its likes may send them with the status 400."""
_NO_BUCKET = re.compile(r"(?:error occurred \(|<Code>|ErrorCode:)(?:NoSuchBucket|ContainerNotFound)\b")
"""The codes of S3, Google Cloud Storage and Azure, as botocore, obstore and Azure's SDK quote them."""


def _status(error: BaseException) -> int | None:
    """Return the HTTP status that an error of aiohttp, gcsfs, Azure's SDK or botocore carries."""
    for name in ("status", "code", "status_code"):
        if isinstance(status := getattr(error, name, None), int):
            return status
    response = getattr(error, "response", None)
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, Mapping) else None


def _has_transient_code(error: BaseException) -> bool:
    response = getattr(error, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, Mapping) else None
    return _TRANSIENT_CODES.fullmatch(str(code)) is not None


def is_transient(error: BaseException) -> bool:
    """Return whether the same request may well succeed later."""
    # Only a library that is loaded can have raised.
    broken = tuple(
        getattr(sys.modules.get(module), name, ()) for module, names in _BROKEN_CONNECTIONS.items() for name in names
    )
    for cause in causes(error):
        status = _status(cause)
        if (
            isinstance(cause, broken)
            or status in _TRANSIENT_STATUSES
            or (status or 0) > 505
            or _has_transient_code(cause)
        ):
            return True
        if isinstance(cause, getattr(sys.modules.get("obstore.exceptions"), "GenericError", ())):
            # obstore repeats a request by itself, except once the answer has begun.
            return "body error" in str(cause) and " retries, " not in str(cause)
    return False


def is_denial(error: BaseException) -> bool:
    """Return whether a request lacked permission."""
    refusals = ("PermissionDeniedError", "UnauthenticatedError")
    denied = (PermissionError, *(getattr(sys.modules.get("obstore.exceptions"), name, ()) for name in refusals))
    # gcsfs raises a plain OSError for 403.
    is_forbidden = type(error) is OSError and str(error).startswith("Forbidden: ")
    return is_forbidden or any(isinstance(cause, denied) or _status(cause) in (401, 403) for cause in causes(error))


def is_conflict(error: BaseException) -> bool:
    """Return whether a conditional write found another object than the one expected."""
    names = ("AlreadyExistsError", "PreconditionError")
    conflicts = (FileExistsError, *(getattr(sys.modules.get("obstore.exceptions"), name, ()) for name in names))
    return any(isinstance(cause, conflicts) or _status(cause) in (409, 412) for cause in causes(error))


def is_absence(error: BaseException) -> bool:
    """Return whether a "not found" is about the object. Libraries also raise it for a bucket, or any failure."""
    no_bucket = any(_NO_BUCKET.search(str(cause)) for cause in causes(error))
    return not (no_bucket or is_transient(error) or is_denial(error))


async def retried(request: Callable[[], Awaitable[T]], retries: int) -> T:
    """Return the answer to a request, repeating it after transient failures with exponential back-off and jitter."""
    for attempt in range(retries):
        try:
            return await request()
        except Exception as error:
            if not is_transient(error):
                raise
        # Not the module's generator, whose state belongs to the user's program.
        await asyncio.sleep(min(FIRST_PAUSE * 2**attempt, LONGEST_PAUSE) * random.SystemRandom().uniform(0.5, 1))
    return await request()
