"""The other schemes, against stand-ins: a file server for https:// and az://, and SeaweedFS for gs://."""

import base64
import json
import ssl
import subprocess
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
import seaweed
from conftest import Cli
from proxy import Handler, Server

SHAPE = {"seq_len": 128, "batch_size": 8, "steps": 20}


def files_of(root):
    """Serves `root` as a web server does, and lists it as an Azure container, five names a page."""

    class Files(Handler):
        def do_GET(self):
            url = urlsplit(self.path)
            query, name = dict(parse_qsl(url.query)), unquote(url.path).removeprefix("/account/box")
            path = root / name.removeprefix("/moved").lstrip("/")
            if query.get("comp") == "list":
                self.list(query["prefix"], int(query.get("marker", 0)))
            elif name.startswith("/moved"):
                self.reply(302, b"", {"location": name.removeprefix("/moved")})
            elif path.is_dir() and not url.path.startswith("/account"):
                self.reply(200, b"<!doctype html>" + b" " * 9000, {"content-type": "text/html"})
            elif not path.is_file():
                self.reply(404, b"")
            else:
                first, last = map(int, self.headers["range"].removeprefix("bytes=").split("-"))
                whole = path.read_bytes()
                body = whole[first : last + 1]
                span = f"bytes {first}-{first + len(body) - 1}/{len(whole)}"
                self.reply(
                    206, body, {"content-range": span, "etag": '"0x1"', "last-modified": formatdate(9)}
                )

        def list(self, prefix, start):
            paths = sorted((root / prefix).glob("*"))
            blobs = "".join(
                f"<Blob><Name>{prefix}{path.name}</Name><Properties><Etag>0x1</Etag>"
                f"<Last-Modified>{formatdate(9, usegmt=True)}</Last-Modified>"
                f"<Content-Length>{path.stat().st_size}</Content-Length>"
                "<Content-Type>application/octet-stream</Content-Type></Properties></Blob>"
                for path in paths[start : start + 5]
            )
            marker = f"<NextMarker>{start + 5 if start + 5 < len(paths) else ''}</NextMarker>"
            self.reply(
                200, f"<EnumerationResults><Blobs>{blobs}</Blobs>{marker}</EnumerationResults>".encode()
            )

    return Files


@pytest.fixture
def tls(tmp_path):
    """A context for a server on loopback. Its certificate is `cert.pem`."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(
        ["openssl", *request.split(), *subject.split()], cwd=tmp_path, check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    return context


def test_https_serves_a_file_and_a_folder_with_a_manifest_if_its_certificate_is_trusted(tls, built, tmp_path):
    with Server(files_of(built.parent), tls) as server:
        cli, trust = Cli(tmp_path, server.url), {"SSL_CERT_FILE": str(tmp_path / "cert.pem")}
        for name in ["set", "set/", "set/shard-00001.npy", "moved/set"]:
            local = built.parent / name.removeprefix("moved/")
            assert cli.dump(f"{server.url}/{name}", env=trust, **SHAPE) == cli.dump(local, **SHAPE)
        errors = cli.error("cat", f"{server.url}/set")
        assert f"{server.url}/set" in errors and "certificate" in errors


def test_an_azure_container_is_listed_and_read(small, tmp_path):
    with Server(files_of(small.parent)) as server:
        cli = Cli(tmp_path, server.url)
        cli.env |= {
            "AZURE_STORAGE_ACCOUNT_NAME": "account",
            "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(b"dummy key").decode(),
            "AZURE_STORAGE_ENDPOINT": f"{server.url}/account",
            "AZURE_ALLOW_HTTP": "true",
        }
        assert cli.dump(f"az://box/{small.name}", **SHAPE) == cli.dump(small, **SHAPE)


def test_a_google_bucket_is_listed_and_read(cli, proxy, store, small):
    store.upload(small, "small", seaweed.PUBLIC_BUCKET)
    account = dict.fromkeys(["private_key", "private_key_id", "client_email"], "dummy")
    account |= {"gcs_base_url": proxy.url, "disable_oauth": True}
    cli.env |= {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account), "GOOGLE_SKIP_SIGNATURE": "true"}
    assert cli.dump("gs://public/small", **SHAPE) == cli.dump(small, **SHAPE)
