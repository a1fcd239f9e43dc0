import json
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import as_line, command, dump, run_python

import tokenfeed
from tokenfeed import Loader

SCRIPT = Path(sysconfig.get_path("scripts")) / "tokenfeed"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"order": "partitioned", "workers": 3},
        {"order": "block", "block_size": 5, "rank": 2, "world_size": 3},
        {"output_dtype": "u32", "workers": 0},
        {"output_dtype": "i32", "seed": 2**64 - 1},
    ],
)
def test_batches_equal_dump_s(mixture, settings):
    lines = dump(mixture, *(f"--{key.replace('_', '-')}={value}" for key, value in settings.items()))
    assert len(lines) > 10
    assert [as_line(batch) for batch in Loader(mixture, **settings)] == lines


def test_a_checkpoint_from_either_resumes_in_the_other(mixture, tmp_path):
    expected, path = dump(mixture), tmp_path / "loader.ckpt"
    seen = dump(mixture, "--steps=5", "--checkpoint", path)
    loader = Loader(mixture, resume=path, workers=3)
    seen += [as_line(next(loader)) for _ in range(9)]
    tokenfeed.save_state(loader.state_dict(), path)
    assert json.loads(command("inspect", path, "--json"))["step"] == 14
    seen += dump(mixture, "--steps=4", "--checkpoint", path)
    loader.load_state_dict(tokenfeed.load_state(path))
    assert seen + [as_line(batch) for batch in loader] == expected


@pytest.mark.parametrize(("args", "status"), [(["--version"], 0), (["--wrong"], 2), (["cat", "absent"], 1)])
def test_the_installed_command_has_the_binary_s_exit_statuses(args, status):
    result = subprocess.run([SCRIPT, *args], capture_output=True, text=True, check=False)
    assert result.returncode == status
    assert "Traceback" not in result.stderr
    assert status or tokenfeed.__version__ in result.stdout


@pytest.mark.parametrize("stop", ["interrupt", "close"])
def test_the_command_stops_quietly_on_ctrl_c_or_a_closed_pipe(data, stop):
    with subprocess.Popen(
        [sys.executable, "-m", "tokenfeed", "dump", data, "--seq-len=8"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell's background jobs inherit SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT) if stop == "interrupt" else process.stdout.close()
            assert process.wait(60) == (-signal.SIGINT if stop == "interrupt" else 0)
        finally:
            process.kill()
        assert process.stderr.read() == b""


def test_pytorch_is_optional():
    code = """if True:
        import sys
        sys.modules["torch"] = None
        import tokenfeed
        print(next(tokenfeed.Loader([1, 2, 3], seq_len=2)).targets)
        try:
            import tokenfeed.torch
        except ImportError as error:
            print(error)
    """
    assert run_python(code) == "[[2 3]]\ntokenfeed.torch needs PyTorch; run `pip install torch`\n"
