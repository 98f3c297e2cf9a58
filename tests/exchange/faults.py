"""The ways a REST request fails."""

from typing import NamedTuple

HTML = "<!DOCTYPE html>\n<html><body><h1>Something went wrong</h1></body></html>"


class Fault(NamedTuple):
    status: int = 200
    body: str | None = None  # None: the true reply
    retry_after: str | None = None
    delivery: str = "whole"  # or "truncated", "dropped", "silent"


def _coded(status, code, message, **more):
    return Fault(status, f'{{"code":{code},"msg":"{message}"}}', **more)


# Waiting mends each of these. "silence" lasts until the client's `timeout`, so set that low.
TRANSIENT = {
    "429": _coded(429, -1003, "Too many requests.", retry_after="0"),
    "418": _coded(418, -1003, "IP banned.", retry_after="0"),
    "403": Fault(403, HTML),
    "500": Fault(500, "Internal Server Error"),
    "502": Fault(502, HTML),
    "503": Fault(503, "Service Unavailable"),
    "504": Fault(504, HTML),
    "524": Fault(524, HTML),
    "-1000": _coded(500, -1000, "An unknown error occurred."),
    "-1001": _coded(400, -1001, "Internal error; unable to process your request."),
    "-1008": _coded(503, -1008, "Server is currently overloaded."),
    "dropped": Fault(delivery="dropped"),
    "truncated": Fault(delivery="truncated"),
    "silence": Fault(delivery="silent"),
    "empty body": Fault(body=""),
    "empty list": Fault(body="[]"),
    "empty object": Fault(body="{}"),
    "html": Fault(body=HTML),
    "broken json": Fault(body='[[1704067200000,"42283.58","4229'),
    "null rows": Fault(body="[[null,null,null,null,null,null]]"),
}
FATAL = {
    "451": _coded(451, 0, "Service unavailable from a restricted location."),
    "-1121": _coded(400, -1121, "Invalid symbol."),
}
FAULTS = TRANSIENT | FATAL


def rate_limit(retry_after, status=429):
    return _coded(status, -1003, "Too many requests.", retry_after=str(retry_after))
