"""What the scripts that compare tokenfeed with other tools have in common."""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = Path(os.environ.get("TOKENFEED_PEERS", ROOT / "target" / "peers")).absolute()
TEXT_SUFFIXES = {".txt", ".rst", ".md", ".py"}
DOCUMENT_CHARACTERS = 4000


def uv(*arguments: str | Path) -> None:
    """Runs uv, whose environments share their packages: a second copy of PyTorch costs nothing."""
    home = HOME / "uv"
    if not (home / "bin" / "uv").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([home / "bin" / "python", "-m", "pip", "install", "--quiet", "uv"], check=True)
    # Hard links need the cache on the same file system as the environments.
    defaults = {"UV_CACHE_DIR": str(home / "cache"), "UV_HTTP_TIMEOUT": "300"}
    subprocess.run([home / "bin" / "uv", "--quiet", *arguments], check=True, env=defaults | dict(os.environ))


def python_with(*requirements: str) -> Path:
    """An interpreter that has `requirements`, installed once under `target/peers` or `$TOKENFEED_PEERS`."""
    home = HOME / re.sub(r"[^\w.]+", "-", "-".join(requirements))
    python = home / "bin" / "python"
    if not (home / "ready").exists():
        uv("venv", "--clear", "--seed", "--python", sys.executable, home)
        uv("pip", "install", "--python", python, *requirements)
        (home / "ready").touch()
    return python


def continue_with(*requirements: str) -> None:
    """Starts this script again in an interpreter that has `requirements`, unless this is it."""
    python = python_with(*requirements)
    if Path(sys.prefix).resolve() != python.parent.parent.resolve():
        os.execv(python, [str(python), *sys.argv])


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--binary", type=Path, default=ROOT / "target" / "release" / "tokenfeed")
    parser.add_argument(
        "--text",
        type=Path,
        nargs="+",
        default=[Path(sysconfig.get_path("stdlib"))],
        help="folders of .txt, .rst, .md or .py files, gzipped or not (default: Python's library)",
    )
    return parser


def documents(folders: list[Path]) -> Iterator[str]:
    """The text under `folders`, cut at paragraphs into documents about as long as web pages."""
    for path in (path for folder in folders for path in sorted(folder.rglob("*"))):
        if not path.is_file() or Path(path.name.removesuffix(".gz")).suffix not in TEXT_SUFFIXES:
            continue
        try:
            raw = path.read_bytes()
            text = (gzip.decompress(raw) if path.suffix == ".gz" else raw).decode()
        except (OSError, UnicodeDecodeError):
            continue
        start = 0
        while start < len(text):
            end = text.find("\n\n", start + DOCUMENT_CHARACTERS) + 1 or len(text)
            yield text[start:end]
            start = end


def sample(folders: list[Path], size: int) -> list[str]:
    """Distinct documents, at least `size` bytes of them."""
    texts: dict[str, None] = {}
    total = 0
    for text in documents(folders):
        if total >= size:
            break
        if text not in texts:
            texts[text] = None
            total += len(text.encode())
    if total < size:
        sys.exit(f"--text holds {total} bytes of distinct text, and {size} are needed")
    return list(texts)


def json_lines(texts: list[str]) -> bytes:
    return "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts).encode()


def build(binary: Path, *arguments: str | Path) -> None:
    subprocess.run([binary, "build", *arguments], check=True, stdout=subprocess.DEVNULL)


def stored_documents(folder: Path) -> list[list[int]]:
    """Reads a dataset of `.npy` shards with NumPy, as docs/dataset-format.md describes it."""
    import numpy as np

    tokens: list[int] = []
    ends: list[int] = []
    for shard in json.loads((folder / "tokenfeed.json").read_text())["shards"]:
        ends += (np.fromfile(folder / shard["index"]["file"], "<u8") + len(tokens)).tolist()
        tokens += np.load(folder / shard["file"]).tolist()
    return [tokens[start:end] for start, end in zip([0, *ends], ends, strict=False)]
