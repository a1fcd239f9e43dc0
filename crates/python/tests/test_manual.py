"""The Python examples of the README and the manual, taken from the pages. See CONTRIBUTING.md."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from support import COMMAND

import tokenfeed

ROOT = Path(__file__).parents[3]


def blocks(page):
    """The language and the content of each fenced code block."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)


def test_the_readme_s_loop_trains_on_one_epoch_and_keeps_a_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokenfeed.build([np.arange(3 * 32 * 1024 + 1)], "data/train")
    seen = []
    scope = {"train": lambda ids, targets: seen.append((ids.shape, bool((targets == ids + 1).all())))}
    [example] = [content for language, content in blocks("README.md") if language == "python"]
    exec(example, scope)
    assert seen == [((32, 1024), True)] * 3
    assert tokenfeed.Loader("data/train", seq_len=1024, resume=scope["state"]).step == 3


def test_the_steering_page_gives_each_source_s_mean_loss(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = dict(blocks("docs/steering.md"))
    Path("run.toml").write_text(page["toml"])
    Path("code.txt").write_text("5 5 0 " * 30)
    Path("web.txt").write_text("8 0 " * 30)
    scope = {"token_losses": lambda batch: batch.targets}
    exec(page["python"], scope)
    assert scope["mean_losses"].tolist() == [25 / 8, 24 / 7]


def test_the_tutorial_prints_what_the_page_shows(tmp_path):
    for licence in ROOT.glob("LICENSE-*"):
        shutil.copy(licence, tmp_path)
    # Progress lines depend on the machine's speed, so of stderr only warnings and errors are compared.
    script = f"""
        tokenfeed() {{ command {shlex.join(COMMAND)} "$@"; }}
        python() {{ command {shlex.quote(sys.executable)} "$@"; }}
        log=$PWD/.stderr
        show() {{ echo "$ $1"; eval "$1" 2> "$log"; grep -E '^(warning|error): ' "$log"; cat "$log" >&2; }}
    """
    shown = []
    for language, content in blocks("docs/tutorial.md"):
        if name := re.match(r"# (\S+\.\w+)\n", content):
            script += f"cat > {name[1]} <<'END_OF_FILE'\n{content}END_OF_FILE\n"
        elif language == "console":
            commands = re.findall(r"^\$ (.*)", content, re.M)
            script += "".join(f"show {shlex.quote(command)}\n" for command in commands)
            shown += content.splitlines()
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert [line.rstrip() for line in done.stdout.splitlines()] == shown, done.stderr
    assert shown[-1] == "identical"
