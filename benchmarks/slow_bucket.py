"""A bucket on loopback that answers as much of S3's protocol as Zarr needs, each request after a delay.

It keeps its objects in memory and checks nothing, so that it leaves the cores to the library that is measured.
"""

import asyncio
import contextlib
import itertools
import multiprocessing
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from aiohttp import web

NAME = "bucket"
_DATE = "2020-01-01T00:00:00.000Z"


class _Bucket:
    def __init__(self, latency: float, requests: Any) -> None:
        self.latency, self.requests = latency, requests
        self.objects: dict[str, tuple[bytes, str]] = {}
        self.versions = itertools.count()

    async def answer(self, request: web.Request) -> web.Response:
        key, body = request.path.removeprefix(f"/{NAME}").lstrip("/"), await request.read()
        self.requests.value += 1
        await asyncio.sleep(self.latency)
        if request.method == "POST":
            for named in ElementTree.fromstring(body).iterfind(".//{*}Key"):
                self.objects.pop(named.text or "", None)
            return web.Response(text="<DeleteResult/>")
        if not key:
            return self.listing(request.query.get("prefix", ""), request.query.get("delimiter", ""))
        if request.method == "PUT":
            self.objects[key] = body, f'"{next(self.versions)}"'
            return web.Response(headers={"ETag": self.objects[key][1]})
        if request.method == "DELETE":
            self.objects.pop(key, None)
            return web.Response(status=204)
        if key not in self.objects:
            return web.Response(status=404, text="<Error><Code>NoSuchKey</Code></Error>")
        data, version = self.objects[key]
        headers = {"ETag": version, "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
        if "Range" not in request.headers:
            return web.Response(body=data, headers=headers)
        span = range(len(data))[request.http_range]
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{len(data)}"
        return web.Response(status=206, body=data[span.start : span.stop], headers=headers)

    def listing(self, prefix: str, delimiter: str) -> web.Response:
        entries = {}
        for key, (data, version) in sorted(self.objects.items()):
            if not key.startswith(prefix):
                continue
            if delimiter and delimiter in key[len(prefix) :]:
                folder = key[: key.index(delimiter, len(prefix)) + 1]
                entries[folder] = f"<CommonPrefixes><Prefix>{escape(folder)}</Prefix></CommonPrefixes>"
            else:
                facts = f"<Size>{len(data)}</Size><ETag>{version}</ETag><LastModified>{_DATE}</LastModified>"
                entries[key] = f"<Contents><Key>{escape(key)}</Key>{facts}</Contents>"
        head = f"<IsTruncated>false</IsTruncated><KeyCount>{len(entries)}</KeyCount>"
        return web.Response(text=f"<ListBucketResult>{head}{''.join(entries.values())}</ListBucketResult>")


def _serve(latency: float, requests: Any, ports: Any) -> None:
    async def listen() -> None:
        application = web.Application(client_max_size=2**30)
        application.router.add_route("*", "/{path:.*}", _Bucket(latency, requests).answer)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        ports.put(runner.addresses[0][1])
        await asyncio.Event().wait()

    asyncio.run(listen())


@contextlib.contextmanager
def slow_bucket(latency: float) -> Iterator[tuple[str, Any]]:
    """Give the endpoint of a bucket in a process of its own, and a shared count of its requests."""
    context = multiprocessing.get_context("spawn")
    ports, requests = context.Queue(), context.Value("q", 0, lock=False)
    process = context.Process(target=_serve, args=(latency, requests, ports), daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{ports.get(timeout=60)}", requests
    finally:
        process.terminate()
