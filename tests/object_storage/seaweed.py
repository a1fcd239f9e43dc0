"""A real S3 server on loopback: SeaweedFS, with dummy keys and no telemetry."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

KEY, SECRET = "DUMMYKEYID", "dummy-secret-key"
# These keys may read objects but not list them.
BLIND_KEY = "DUMMYBLINDKEYID"
BUCKET, PUBLIC_BUCKET = "corpus", "public"
ABSENT = "SeaweedFS is not installed: put `weed` on the PATH, or name it in TOKENFEED_WEED"


def program() -> str | None:
    return shutil.which(os.environ.get("TOKENFEED_WEED", "weed"))


def environment(endpoint: str, home: Path) -> dict[str, str]:
    """All that a client may see of its surroundings, so that it finds no real key and no other server."""
    return {
        "HOME": str(home),
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
    }


class Store:
    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        config = Config(
            signature_version="s3v4",
            proxies={},
            # For its first seconds the server stalls or fails writes, while it waits for other nodes.
            retries={"mode": "standard", "total_max_attempts": 6},
            request_checksum_calculation="when_required",
        )
        self.client: Any = boto3.client(
            "s3",
            endpoint_url=self.url,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=config,
        )

    def put(self, key: str, body: bytes, bucket: str = BUCKET) -> None:
        self.client.put_object(Bucket=bucket, Key=key, Body=body)

    def upload(self, folder: Path, prefix: str, bucket: str = BUCKET) -> str:
        """Copies a folder as `aws s3 sync` would, large files in parts, and gives its URL."""

        def copy(path: Path) -> None:
            key = f"{prefix}/{path.relative_to(folder)}"
            if path.stat().st_size < 8 << 20:
                self.put(key, path.read_bytes(), bucket)
            else:
                self.client.upload_file(str(path), bucket, key)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(copy, [path for path in folder.rglob("*") if path.is_file()]))
        return f"s3://{bucket}/{prefix}"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


@contextmanager
def running(folder: Path) -> Iterator[Store]:
    def identity(key: str, *actions: str) -> dict[str, Any]:
        return {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}

    identities = [
        identity(KEY, "Admin", "Read", "Write", "List"),
        identity(BLIND_KEY, "Read"),
        {"name": "anonymous", "actions": [f"Read:{PUBLIC_BUCKET}", f"List:{PUBLIC_BUCKET}"]},
    ]
    (folder / "keys.json").write_text(json.dumps({"identities": identities}))
    parts = ["master", "volume", "filer", "s3"]
    ports = dict(
        zip([f"{part}.port{end}" for part in parts for end in ["", ".grpc"]], free_ports(8), strict=True)
    )
    command = [
        program() or "weed",
        "server",
        *["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"],
        *["-master.volumeSizeLimitMB=1024", "-volume.max=100", "-filer.localSocket=filer.sock"],
        *["-s3", "-s3.config=keys.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"],
        *[f"-{name}={port}" for name, port in ports.items()],
    ]
    log = folder / "weed.log"
    with log.open("wb") as out:
        server = subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, stdout=out, stderr=out)
    try:
        store, deadline = Store(ports["s3.port"]), time.monotonic() + 90
        while not is_ready(store):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.2)
        store.client.create_bucket(Bucket=PUBLIC_BUCKET)
        yield store
    finally:
        server.kill()
        server.wait()
        # No flag moves these.
        for part in parts:
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


def is_ready(store: Store) -> bool:
    try:
        if not store.client.list_buckets()["Buckets"]:
            store.client.create_bucket(Bucket=BUCKET)
        store.put("ready", b"yes")
    except (BotoCoreError, ClientError):
        return False
    return True
