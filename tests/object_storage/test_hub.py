"""The variables that say where the Hugging Face hub and its cache are, against a hub on loopback."""

import json

import pytest
from conftest import Cli
from proxy import Handler, Server

COMMIT = "1" * 40
FILES = {
    "tokenizer.json": {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "end": 2}, "unk_token": "?"},
    },
    "tokenizer_config.json": {"eos_token": "end"},
}


@pytest.fixture
def hub(tmp_path):
    """A `Cli` whose hub has one model, and the authorization of each request to it."""
    requests = []

    class Hub(Handler):
        def do_GET(self):
            requests.append(self.headers["authorization"])
            file = FILES.get(self.path.rsplit("/", 1)[1])
            self.reply(200 if file else 404, json.dumps(file).encode(), {"x-repo-commit": COMMIT})

    (tmp_path / "in.jsonl").write_text('{"text": "a a"}')
    (tmp_path / "home").mkdir()
    with Server(Hub) as server:
        cli = Cli(tmp_path, server.url)
        cli.env |= {"HF_ENDPOINT": server.url, "HOME": str(tmp_path / "home")}
        yield cli, requests


def build(run, **env):
    return run("build", "in.jsonl", "--overwrite", out="out", tokenizer="o/m", env=env)


@pytest.mark.parametrize(
    ("variable", "value", "folder"),
    [
        ("HF_HOME", "~/x", "x/hub"),
        ("HF_HOME", "$HOME/x$UNSET", "x$UNSET/hub"),
        ("HF_HUB_CACHE", "${HOME}/x", "x"),
        ("HUGGINGFACE_HUB_CACHE", "~/x", "x"),
        ("XDG_CACHE_HOME", "~/x", "x/huggingface/hub"),
    ],
)
def test_the_cache_is_where_hugging_face_s_client_would_put_it(hub, tmp_path, variable, value, folder):
    cli, _ = hub
    build(cli.run, **{variable: value})
    assert (tmp_path / "home" / folder / "models--o--m/refs/main").read_text() == COMMIT
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "in.jsonl", "out"]
    assert cli.run("cat", "out").split() == ["1", "1", "2"]


def test_a_cache_that_is_a_url_is_refused(hub):
    cli, requests = hub
    errors = build(cli.error, HF_HOME="s3://me:SECRET@b/hf")
    assert "HF_HOME" in errors and "SECRET" not in errors and not requests


@pytest.mark.parametrize("env", [{"HF_TOKEN_PATH": "~/saved"}, {"HUGGING_FACE_HUB_TOKEN": "dummy"}])
def test_the_token_is_found(hub, tmp_path, env):
    cli, requests = hub
    (tmp_path / "home/saved").write_text("dummy\n")
    build(cli.run, **env)
    assert set(requests) == {"Bearer dummy"}


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_means_no_request(hub, variable):
    cli, requests = hub
    assert variable in build(cli.error, **{variable: "1"}) and not requests
    build(cli.run, **{variable: "0"})
    requests.clear()
    build(cli.run, **{variable: "YES"})
    assert not requests


def test_a_warning_about_the_cached_copy_is_in_the_summary(hub, tmp_path):
    cli, _ = hub
    build(cli.run, HF_HOME="~/x")
    (tmp_path / "home/x/hub/models--o--m/snapshots" / COMMIT / "tokenizer_config.json").unlink()
    offline = {"HF_HOME": "~/x", "HF_HUB_OFFLINE": "1"}
    summary = cli.run("build", "in.jsonl", "--json", out="second", tokenizer="o/m", eos_id=2, env=offline)
    assert [warning["kind"] for warning in json.loads(summary)["warnings"]] == ["tokenizer-files-missing"]
