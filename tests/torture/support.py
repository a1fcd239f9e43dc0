"""Runs the binary in a folder of its own, on tokens that show where they came from."""

import json
import os
import signal
import subprocess
from array import array
from itertools import pairwise

PAD, EOS = 0, 1


class Sandbox:
    def __init__(self, binary, folder):
        self.binary, self.folder = binary, folder
        self.env = {"PATH": os.environ["PATH"], "XDG_CACHE_HOME": str(folder / "cache")}

    def __truediv__(self, name):
        return self.folder / name

    def start(self, line, stdout=subprocess.PIPE):
        command = [self.binary, *line.split()]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=stdout, stderr=subprocess.PIPE)

    def attempt(self, line):
        process = self.start(line)
        output, errors = process.communicate(timeout=600)
        return process.returncode, output.decode(), errors.decode()

    def text(self, line):
        status, output, errors = self.attempt(line)
        assert status == 0, f"{line}: {errors}"
        return output

    def json(self, line):
        return json.loads(self.text(f"{line} --json"))

    def shards(self, name, tokens, cuts):
        (self / name).mkdir()
        for i, (start, end) in enumerate(pairwise([0, *sorted(cuts), len(tokens)])):
            (self / name / f"shard_{i}.bin").write_bytes(array("I", tokens[start:end]).tobytes())


def counting(random, first, count, document_len):
    """Tokens that count up from `first`, but for the ends of documents."""
    return [EOS if random.randrange(document_len) == 0 else first + i for i in range(count - 1)] + [EOS]


def kill(process):
    """Says whether it was still running. If not, it must have ended well."""
    process.kill()
    errors = process.communicate()[1].decode()
    assert process.returncode in (0, -signal.SIGKILL), f"{process.args}: {errors}"
    return process.returncode != 0
