"""Busy servers, expired keys and credentials that cannot be used. Every endpoint is a mock on loopback."""

import json
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate
from urllib.parse import unquote

import pytest
from conftest import Cli
from proxy import Handler, Server

TOKENS, PRINTED = bytes([1, 0, 2, 0, 3, 0]), ["1", "2", "3"]
NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


def serve(request, **headers):
    """Has one file, and cannot be listed."""
    if not unquote(request.path.split("?")[0]).endswith("/a.bin"):
        return request.reply(403 if "list-type" in request.path else 404, b"")
    headers = headers or {"etag": '"1"', "last-modified": formatdate(9)}
    request.reply(206, TOKENS, {"content-range": "bytes 0-5/6", **headers})


def refuse(request, status, code):
    request.reply(
        status, f"<Error><Code>{code}</Code></Error>".encode(), {"x-amz-bucket-region": "eu-west-1"}
    )


@contextmanager
def mock(home, answer=serve):
    """A server that is the store and the metadata service of every cloud, and a `Cli` that knows no other."""
    with Server(type("Mock", (Handler,), {"do_GET": answer, "do_PUT": answer})) as server:
        cli, host = Cli(home, server.url), server.url.removeprefix("http://")
        cli.env |= {"AWS_METADATA_ENDPOINT": server.url, "GCE_METADATA_HOST": host, "GCE_METADATA_IP": host}
        cli.env |= {"GOOGLE_BASE_URL": server.url, "GOOGLE_ALLOW_HTTP": "true"}
        yield cli, server.url


def cat(cli, url, **env):
    """What reading the file prints on stderr."""
    status, out, errors = cli.finish(cli.start("cat", url, dtype="u16", env=env))
    assert (status, out.split()) == (0, PRINTED), errors
    return errors


def test_a_server_that_is_busy_from_the_start_is_waited_for_with_one_warning(tmp_path):
    times = []

    def answer(request):
        times.append(time.monotonic())
        serve(request) if times[-1] - times[0] > 13 else request.reply(503, b"")

    with mock(tmp_path, answer) as (cli, url):
        errors = cat(cli, f"{url}/a.bin", TOKENFEED_RETRY_SECONDS="600")
    assert errors.count("503 Service Unavailable; still trying") == 1


def test_an_outage_that_ends_during_a_long_pause_gets_its_warning(tmp_path):
    requests = []

    def answer(request):
        requests.append(request.path)
        # The seventh failure nearly always comes within 5 s, and the pause after it is longer than 5 s.
        serve(request) if len(requests) > 7 else request.reply(503, b"")

    with mock(tmp_path, answer) as (cli, url):
        assert cat(cli, f"{url}/a.bin", TOKENFEED_RETRY_SECONDS="600").count("still trying") == 1


def test_a_web_server_s_silence_ends_after_the_timeout_and_the_request_is_made_again(tmp_path):
    requests, released = [], threading.Event()

    def answer(request):
        requests.append(request.path)
        if len(requests) == 1:
            # Shorter than the default timeout, which would thus let this answer through.
            released.wait(20)
            return request.reply(404, b"")
        serve(request)

    with mock(tmp_path, answer) as (cli, url):
        cat(cli, f"{url}/a.bin", TOKENFEED_HTTP_TIMEOUT_SECONDS="0.5")
        released.set()
        start = cli.start("cat", f"{url}/a.bin", dtype="u16", env={"TOKENFEED_HTTP_TIMEOUT_SECONDS": "1m"})
        status, _, errors = cli.finish(start)
    assert status == 1 and 'TOKENFEED_HTTP_TIMEOUT_SECONDS is "1m"; give a number of seconds' in errors


def test_a_time_in_retry_after_is_waited_for(tmp_path):
    times = []

    def answer(request):
        times.append(time.monotonic())
        if len(times) > 1:
            return serve(request)
        request.reply(
            429, b"", {"date": formatdate(9, usegmt=True), "retry-after": formatdate(10, usegmt=True)}
        )

    with mock(tmp_path, answer) as (cli, url):
        cat(cli, f"{url}/a.bin")
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("header", ["etag", "last-modified", "server"])
def test_only_a_file_with_neither_etag_nor_date_gets_a_warning(tmp_path, header):
    with mock(tmp_path, lambda request: serve(request, **{header: formatdate(9)})) as (cli, url):
        errors = cat(cli, f"{url}/a.bin")
    assert "neither ETag nor Last-Modified" in errors if header == "server" else errors == ""


@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [
        (400, "ExpiredToken", "renew"),
        (400, "TokenRefreshRequired", "renew"),
        (400, "InvalidToken", "renew"),
        (403, "RequestTimeTooSkewed", "clock"),
    ],
)
def test_expired_keys_are_named_and_never_make_a_file_count_as_absent(tmp_path, status, code, advice):
    def after_the_shard(request):
        serve(request) if request.path.endswith("/a.bin") else refuse(request, status, code)

    for answer in [lambda request: refuse(request, status, code), after_the_shard]:
        with mock(tmp_path, answer) as (cli, url):
            for path in ["s3://b/a.bin", f"{url}/a.bin"]:
                errors = cli.error("cat", path, dtype="u16")
                assert code in errors and advice in errors and "REGION" not in errors, errors


def with_a_role(request):
    role = {"AccessKeyId": "ROLE", "SecretAccessKey": "dummy", "Token": "dummy"}
    if request.path.endswith("/security-credentials/role"):
        request.reply(200, json.dumps({**role, "Expiration": "2999-01-01T00:00:00Z"}).encode())
    elif request.path.startswith("/latest/"):
        request.reply(200, b"role")
    else:
        serve(request)


@pytest.mark.parametrize("variable", ["AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SHARED_CREDENTIALS_FILE"])
def test_a_profile_that_is_passed_over_for_the_instance_s_role_gets_a_warning(tmp_path, variable):
    url, profile = "s3://b/a.bin", {variable: "work"}
    with mock(tmp_path, with_a_role) as (cli, _):
        assert cat(cli, url, **NO_KEYS, **profile).count(f"{variable} is not read") == 1
        assert variable in cli.error(
            "cat", url, env={**NO_KEYS, **profile, "AWS_EC2_METADATA_DISABLED": "true"}
        )
        for env in [NO_KEYS, profile, {**NO_KEYS, **profile, "AWS_SKIP_SIGNATURE": "1"}]:
            assert cat(cli, url, **env) == ""


@pytest.mark.parametrize("kind", ["external_account", "impersonated_service_account"])
def test_google_credentials_that_cannot_be_used_are_named_with_two_ways_around_them(tmp_path, kind):
    path, sent = tmp_path / "credentials.json", []
    path.write_text(json.dumps({"type": kind}))

    def answer(request):
        sent.append(request.headers["authorization"])
        serve(request)

    with mock(tmp_path, answer) as (cli, _):
        cli.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(path)
        errors = cli.error("cat", "gs://b/a.bin")
        assert "federated" in errors and "not supported" in errors and not sent
        for env, header in [
            ({"GOOGLE_SKIP_SIGNATURE": "true"}, None),
            ({"GOOGLE_BEARER_TOKEN": "t"}, "Bearer t"),
        ]:
            sent.clear()
            cat(cli, "gs://b/a.bin", **env)
            assert set(sent) == {header}


def test_no_log_holds_the_secrets_of_a_redirect_or_of_a_bucket_s_url(tmp_path):
    def answer(request):
        if request.path.startswith("/moved/a.bin"):
            request.reply(302, b"", {"location": "/a.bin?sig=SECRET"})
        elif request.path.startswith("/b/"):
            request.reply(503, b"")
        else:
            serve(request)

    with mock(tmp_path, answer) as (cli, url):
        cli.env |= {"RUST_LOG": "trace", "TOKENFEED_RETRY_SECONDS": "0.1"}
        shown = cat(cli, f" {url.replace('://', '://me:SECRET@')}/moved/a.bin?sig=SECRET")
        shown += cli.error("cat", "s3://b/a.bin?sig=SECRET")
    assert "retrying a request" in shown and "SECRET" not in shown
