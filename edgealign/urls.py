"""Naming a stream without its password."""

import re

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_HOST = re.compile(r"(?:[^/?#]*@)?((?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d+)?)([/?#][^@]*)?", re.IGNORECASE)
_MISTYPED_URL = re.compile(r":.*@|(?:pass|pwd|token|key|auth)\w*=", re.IGNORECASE | re.DOTALL)


def is_url(source: str) -> bool:
    return _URL.match(source) is not None


def public_name(source: str) -> str:
    """`source`, fit for a log. A URL keeps its scheme and host: paths and queries carry passwords too."""
    scheme = _URL.match(source)
    if scheme is None:
        return "(hidden: it may hold a password)" if _MISTYPED_URL.search(source) else source
    address = _HOST.fullmatch(source, scheme.end())
    return f"{scheme[0]}{address[1]}/..." if address else f"{scheme[0]}..."
