"""`build` reads text from a real store, and gives what the same files give on a disk."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = [{"text": f"text {number} " * (number % 90), "id": number} for number in range(3000)]


def files(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    lines = "".join(json.dumps(row) + "\n" for row in ROWS).encode()
    (folder / "a.jsonl").write_bytes(lines)
    (folder / "b.jsonl.gz").write_bytes(gzip.compress(lines))
    (folder / "c.csv").write_text("id,text\n1,one\n2,two\n")
    (folder / "stats.json").write_text('{"rows": 3000}')
    table = pa.Table.from_pylist(ROWS)
    pq.write_table(table, folder / "d.parquet", row_group_size=700, compression="none")
    with pa.ipc.new_stream(folder / "e.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=500)
    return folder


@pytest.fixture(scope="module")
def texts_url(store, texts):
    return store.upload(texts, "sets/texts")


@pytest.mark.parametrize(("path", "flags"), [("", {}), ("/*", {"keep": "id"}), ("/d.parquet", {})])
def test_a_folder_a_glob_and_a_file_give_the_bytes_of_a_local_build(
    cli, tmp_path, texts, texts_url, path, flags
):
    cli.run("build", f"{texts}{path}", out="local", **flags)
    cli.run("build", f"{texts_url}{path}", out="remote", **flags)
    assert files(tmp_path / "remote") == files(tmp_path / "local")


def test_parts_share_the_files_out(cli, texts, texts_url):
    for part in ["1/3", "2/3", "3/3"]:
        cli.run("build", texts_url, out="remote", part=part)
    cli.run("build", "--join", out="remote")
    cli.run("build", texts, out="local")
    assert cli.run("cat", "remote") == cli.run("cat", "local")


def test_a_signed_web_address_is_read_and_its_signature_is_kept_nowhere(cli, store, tmp_path, texts_url):
    bucket, _, key = f"{texts_url}/b.jsonl.gz".removeprefix("s3://").partition("/")
    url = store.client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key})
    cli.run("build", url, out="out")
    document = json.loads(cli.run("cat", "out", "--json", "--text", document=0))
    assert (document["file"], document["record"], document["text"]) == (
        "b.jsonl.gz",
        2,
        "text 1 <|endoftext|>",
    )
    assert not any(b"Signature" in content for content in files(tmp_path / "out").values())
