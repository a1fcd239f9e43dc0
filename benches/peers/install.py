"""The loaders' environments, and tokenfeed built into one of them."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import peers

CURRENT = ("torch==2.16.0", "torchdata==0.11.0", "litdata==0.2.76", "grain==0.2.19", "numpy")
# This Megatron-Core, the last for Python 3.11, does not import with that torch. Mosaic holds NumPy back.
OLDER = ("torch==2.10.0", "megatron-core==0.16.1", "mosaicml-streaming==0.13.0")
ADAPTERS = {
    "tokenfeed_rust": CURRENT,
    "tokenfeed_numpy": CURRENT,
    "tokenfeed_torch": CURRENT,
    "vectorised": CURRENT,
    "dataloader": CURRENT,
    "stateful": CURRENT,
    "nanogpt": CURRENT,
    "google_grain": CURRENT,
    "lit": CURRENT,
    "megatron_core": OLDER,
    "mosaic": OLDER,
}
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", peers.ROOT / "target")).absolute()
HOME = peers.HOME / "comparison"
RUST_PEER = HOME / "peer"


def tokenfeed() -> None:
    """A release build without the optional formats and stores, which a raw local file never reaches."""
    flags = ["--release", "--locked", "--no-default-features", "--target-dir", TARGET]
    python, maturin = peers.python_with(*CURRENT), peers.python_with("maturin~=1.16").with_name("maturin")
    with tempfile.TemporaryDirectory() as wheels:
        subprocess.run([maturin, "build", *flags, "-i", python, "--out", wheels], check=True, cwd=peers.ROOT)
        peers.uv("pip", "install", "--python", python, "--reinstall", "--no-deps", *Path(wheels).iterdir())
    example = ["--package", "tokenfeed-python", "--example", "peer"]
    subprocess.run(["cargo", "build", *flags, *example], check=True, cwd=peers.ROOT)
    shutil.copy(TARGET / "release" / "examples" / "peer", RUST_PEER)


def environment(adapter: str) -> dict[str, str]:
    variables = dict(os.environ) | {
        "TOKENFEED_RUST_PEER": str(RUST_PEER),
        # As under torchrun. A batch is too small to gain from more.
        "OMP_NUM_THREADS": "1",
        # No telemetry, no version checks, and no connections but between ranks, on loopback.
        "LITDATA_DISABLE_VERSION_CHECK": "1",
        "ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY": "false",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every run compiles PyTorch again.
    if not adapter.startswith("tokenfeed"):
        # Or glibc gives each batch's pages back to the system, and the next batch faults them in again.
        variables |= {"MALLOC_TRIM_THRESHOLD_": str(64 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
    return variables
