"""Reads from the real Jaeger."""

import aiohttp

from tests.support.plane import until


async def traces(jaeger, path="", **params):
    async with aiohttp.request("GET", f"{jaeger.url}/api/traces{path}", params=params) as response:
        return (await response.json(content_type=None))["data"] or []


async def spans_of(jaeger, trace_id):
    """Oldest first, each with its service, and its tags by name."""
    spans = (
        span
        | {"service": trace["processes"][span["processID"]]["serviceName"]}
        | {"tags": {tag["key"]: tag["value"] for tag in span["tags"]}}
        for trace in await traces(jaeger, f"/{trace_id}")
        for span in trace["spans"]
    )
    return sorted(spans, key=lambda span: (span["startTime"], span["duration"]))


async def trace_with(jaeger, trace_id, *names):
    """The trace's spans by name, once all those named are there."""

    async def complete():
        spans = {span["operationName"]: span for span in await spans_of(jaeger, trace_id)}
        return spans.keys() >= set(names) and spans

    return await until(complete)
