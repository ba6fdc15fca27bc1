"""A mock of the read requests of S3 and GCS, for one object that changes between requests.

PUT a JSON list of texts: each later request sees the next one, and the last one stays. `null` is
a deleted object. It runs as a process, since pyarrow's GCS client holds the GIL in some requests.
"""

import json
import sys
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

versions = []


class ObjectStore(BaseHTTPRequestHandler):
    def do_PUT(self):
        versions[:] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(200)

    def do_GET(self):
        text = versions.pop(0) if len(versions) > 1 else versions[0]
        if text is None:
            return self.answer(404)
        content = text.encode()
        generation = str(zlib.crc32(content))
        if "generation=" in self.path and generation not in self.path:
            return self.answer(404)
        if self.path.startswith("/storage/v1/") and "alt=media" not in self.path:
            metadata = {"name": "file", "size": str(len(content)), "generation": generation}
            return self.answer(200, json.dumps(metadata).encode())
        headers = {"ETag": f'"{generation}"', "x-goog-generation": generation}
        if "Range" not in self.headers:
            return self.answer(200, content, headers)
        first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
        part = content[int(first) : int(last or len(content)) + 1]
        if not part:
            return self.answer(416)
        headers["Content-Range"] = f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}"
        return self.answer(206, part, headers)

    do_HEAD = do_GET

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), ObjectStore).serve_forever()
