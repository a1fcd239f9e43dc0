import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

# The Rust binary where one is named, else the package's own command.
COMMAND = (
    [os.environ["TOKENFEED_BIN"]] if "TOKENFEED_BIN" in os.environ else [sys.executable, "-m", "tokenfeed"]
)

SMALL = {"seq_len": 10, "batch_size": 4, "seed": 3}
"""On the `data` fixture: 100 samples, so 25 steps an epoch."""


def command(*args):
    return subprocess.run([*COMMAND, *map(str, args)], check=True, stdout=subprocess.PIPE, text=True).stdout


def dump(*args):
    return [json.loads(line) for line in command("dump", *args).splitlines()]


def as_line(batch):
    """A batch as `dump` prints it."""
    line = {"step": batch.step, "position": batch.position, "sources": batch.sources}
    line |= {"update": batch.update, "ends_update": batch.ends_update}
    if batch.max_seqlen is not None:
        line["max_seqlen"] = batch.max_seqlen
    return line | {name: array.tolist() for name, array in batch.arrays().items()}


def take(batches, count=None):
    return [(batch.step, batch.ids.tolist(), batch.targets.tolist()) for batch in islice(batches, count)]


def run_python(code, *args):
    """In a process of its own, so that a hang or a crash fails one test."""
    arguments = [sys.executable, "-c", code, *map(str, args)]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=180, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextmanager
def serving(content):
    """Serves one file from Python threads on loopback. It answers only while `gate` is set."""
    gate, blocked = threading.Event(), threading.Event()
    gate.set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not gate.is_set():
                blocked.set()
                gate.wait()
            if self.path != "/tokens.bin":
                return self.send_error(404)
            first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
            first, last = int(first), min(int(last or len(content)), len(content) - 1)
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.send_header("Content-Length", str(last + 1 - first))
            self.send_header("ETag", '"1"')
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content[first : last + 1])

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # A client that gave up.
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}/tokens.bin", gate, blocked
    finally:
        gate.set()
        server.shutdown()
        server.server_close()
