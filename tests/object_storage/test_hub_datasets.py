"""`hf://` against a hub and its storage on loopback, which answer as `huggingface_hub` expects them to."""

import hashlib
import json
import time
from collections import Counter
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest
from conftest import Cli
from proxy import Handler, Server

OLD, NEW = "a" * 40, "b" * 40
PAGE = 3
TOKEN = "hf_dummy_token"


class Hub:
    """One dataset `o/n`, once called `o/old`. Files of 1,000 bytes or more lie in the storage."""

    def __init__(self):
        self.commits, self.refs = {OLD: {}, NEW: {}}, {"main": OLD}
        self.resolves, self.tokens, self.signature = Counter(), {"hub": set(), "storage": set()}, 0
        self.before = lambda request: None
        self.storage = ""

    def answer(self, request):
        url = urlsplit(request.path)
        parts = [unquote(part) for part in url.path.split("/")[1:]]
        self.tokens["hub"].add(request.headers["authorization"])
        if self.before(request):
            return
        _, owner, name, verb, revision, *rest = parts[1:] if parts[0] == "api" else parts
        commit, path = self.refs.get(revision, revision), "/".join(rest)
        if name == "old":
            return reply(request, 307, headers={"location": request.path.replace("/old/", "/n/")})
        if (owner, name) != ("o", "n"):
            return reply(request, 401, headers={"x-error-code": "RepoNotFound"})
        if commit not in self.commits:
            return reply(request, 404, headers={"x-error-code": "RevisionNotFound"})
        if verb == "revision":
            return reply(request, 200, json.dumps({"id": "o/n", "sha": commit}).encode())
        assert revision == commit
        if verb == "tree":
            return self.list(request, commit, path, int(parse_qs(url.query).get("cursor", [0])[0]))
        if (content := self.commits[commit].get(path)) is None:
            return reply(request, 404, headers={"x-error-code": "EntryNotFound"})
        headers = {"x-repo-commit": commit, "x-linked-etag": f'"{oid(content)}"'}
        if len(content) < 1000:
            return serve(request, content, headers | {"etag": headers["x-linked-etag"]})
        self.resolves[path] += 1
        signed = f"{self.storage}/{commit}/{quote(path)}?Signature=SECRET{self.signature}"
        reply(request, 302, headers=headers | {"location": signed, "x-linked-size": str(len(content))})

    def list(self, request, commit, folder, cursor):
        prefix, entries = f"{folder}/" if folder else "", {}
        for path, content in self.commits[commit].items():
            if path.startswith(prefix):
                name, slash, _ = path.removeprefix(prefix).partition("/")
                entry = {"type": "file", "size": len(content), "oid": "0" * 40, "lfs": {"oid": oid(content)}}
                entries[name] = {"path": prefix + name} | ({"type": "directory"} if slash else entry)
        if not entries:
            return reply(request, 404, headers={"x-error-code": "EntryNotFound"})
        address = f"http://{request.headers['host']}{urlsplit(request.path).path}?cursor={cursor + PAGE}"
        link = f'<{address}>; rel="next"'
        page = json.dumps(list(entries.values())[cursor : cursor + PAGE]).encode()
        reply(request, 200, page, {"link": link} if cursor + PAGE < len(entries) else {})

    def store(self, request):
        self.tokens["storage"].add(request.headers["authorization"])
        self.before(request)
        url = urlsplit(request.path)
        if url.query != f"Signature=SECRET{self.signature}":
            return reply(request, 403, b"<Error><Code>AccessDenied</Code></Error>")
        _, commit, path = unquote(url.path).split("/", 2)
        serve(request, self.commits[commit][path], {"etag": '"the storage has its own"'})


def oid(content):
    return hashlib.sha256(content).hexdigest()


def reply(request, status, body=b"", headers=None):
    request.start(status, len(body), headers or {})
    if request.command != "HEAD":
        request.wfile.write(body)
    return True


def serve(request, content, headers):
    if not (wanted := request.headers["range"]):
        return reply(request, 200, content, headers)
    first, last = map(int, wanted.removeprefix("bytes=").split("-"))
    if not (body := content[first : last + 1]):
        return reply(request, 416)
    span = f"bytes {first}-{first + len(body) - 1}/{len(content)}"
    reply(request, 206, body, headers | {"content-range": span})


def server(answer):
    return Server(type("Answering", (Handler,), {"do_GET": answer, "do_HEAD": answer}))


@pytest.fixture
def hub():
    return Hub()


@pytest.fixture
def cli(hub, tmp_path):
    with (
        server(lambda request: hub.answer(request)) as api,
        server(lambda request: hub.store(request)) as storage,
    ):
        cli, hub.storage = Cli(tmp_path, api.url), storage.url
        cli.env |= {"HF_ENDPOINT": api.url, "HF_TOKEN": TOKEN}
        yield cli


def put(hub, folder, below, commit=OLD):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    hub.commits[commit] |= {f"{below}/{path.relative_to(folder)}": path.read_bytes() for path in files}


RUN = {"seq_len": 64, "batch_size": 8, "steps": 100}


def test_the_stream_is_that_of_the_files_and_each_is_resolved_once(hub, cli, small):
    put(hub, small, "a b/tokens")
    hub.refs["refs/convert/parquet"] = OLD
    expected = cli.dump(small, **RUN)
    for name in ["n", "n@main", f"n@{OLD}", "n@refs/convert/parquet", "n@refs%2Fconvert%2Fparquet", "old"]:
        for path in ["a b/tokens", "**/*.npy"]:
            hub.resolves.clear()
            assert cli.dump(f"hf://datasets/o/{name}/{path}", **RUN) == expected
            assert set(hub.resolves.values()) == {1}
    assert hub.tokens == {"hub": {f"Bearer {TOKEN}"}, "storage": {None}}


def test_a_run_stays_on_its_commit_and_renews_an_address_that_has_expired(hub, cli, built):
    put(hub, built, "set")
    requests = iter(range(10**6))

    def move_on(request):
        if "Signature" in request.path and next(requests) == 20:
            hub.refs["main"], hub.signature = NEW, 1

    hub.before = move_on
    assert cli.dump("hf://datasets/o/n/set", **RUN) == cli.dump(built, **RUN)
    assert max(hub.resolves.values()) == 2


def test_a_rate_limit_is_waited_out(hub, cli, small):
    put(hub, small, "tokens")
    times = []

    def limit(request):
        if "/resolve/" in request.path and "shard_0" in request.path:
            times.append(time.monotonic())
            return len(times) == 1 and reply(request, 429, headers={"RateLimit": '"resolvers";r=0;t=1'})

    hub.before = limit
    cli.dump("hf://datasets/o/n/tokens/shard_0.npy", **RUN)
    assert len(times) == 2 and times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("url", "env", "words"),
    [
        ("hf://datasets/o/private/a.npy", {}, "HF_TOKEN"),
        ("hf://datasets/o/n@nope/a.npy", {}, "revision"),
        ("hf://datasets/o/n@main/absent.npy", {}, "hf://datasets/o/n@main/absent.npy"),
        ("hf://o/n/a.npy", {}, "hf://datasets/OWNER/NAME"),
        ("hf://datasets/o/n/a.npy", {"HF_HUB_OFFLINE": "1"}, "HF_HUB_OFFLINE"),
    ],
)
def test_a_mistake_is_named(cli, url, env, words):
    for errors in cli.error("dump", url, env=env, **RUN), cli.error("build", url, env=env, out="out"):
        assert words in errors and TOKEN not in errors


def test_a_stopped_build_goes_on_and_gives_what_local_files_give(hub, cli, tmp_path):
    folder = tmp_path / "text"
    (folder / "more").mkdir(parents=True)
    (folder / "README.md").write_text("Not data.")
    for name in ["a1", "a2", "a3", "more/b"]:
        lines = (json.dumps({"text": f"{name} {line} " * 50, "id": line}) + "\n" for line in range(1000))
        (folder / f"{name}.jsonl").write_text("".join(lines))
    put(hub, folder, "data")
    flags = {"keep": "id", "shard_tokens": 100_000}
    cli.run("build", folder, out="local", **flags)

    hub.before = lambda request: "/resolve/" in request.path and "a3" in request.path and reply(request, 403)
    assert "a3.jsonl" in cli.error("build", "hf://datasets/o/n/data", out="remote", **flags)
    hub.before, hub.commits[NEW], hub.refs["main"] = lambda request: None, hub.commits[OLD], NEW
    hub.resolves.clear()
    summary = json.loads(cli.run("build", "hf://datasets/o/n/data", "--json", out="remote", **flags))
    assert summary["resumed_shards"] > 4

    def files(out):
        return {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}

    assert files(tmp_path / "remote") == files(tmp_path / "local")
