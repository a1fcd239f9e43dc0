#!/usr/bin/env python3
"""Checks that NumPy and Megatron's own reader read what `tokenfeed build` writes.

Megatron's writer must also give the very same files. Megatron-Core brings PyTorch, a large download.
"""

import filecmp
import tempfile
import warnings
from pathlib import Path

import peers


def main() -> None:
    args = peers.parser(__doc__).parse_args()
    peers.continue_with("megatron-core==0.16.1", "torch==2.9.1", "numpy")
    warnings.simplefilter("ignore")
    import numpy as np
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

    texts = peers.sample(args.text, 1_000_000)
    expected = [[*text.encode(), 256] for text in texts]
    tokens = [token for document in expected for token in document]
    with tempfile.TemporaryDirectory() as name:
        source, out = Path(name) / "in.jsonl", Path(name) / "out"
        source.write_bytes(peers.json_lines(texts))

        def build(pattern: str, *flags: str) -> list[Path]:
            peers.build(args.binary, source, "--out", out, "--overwrite", "--shard-tokens", "300000", *flags)
            return sorted(out.glob(pattern))

        for flag, dtype in {"u16": "uint16", "u32": "uint32", "i32": "int32", "i64": "int64"}.items():
            shards = [np.load(path, mmap_mode="r") for path in build("**/*.npy", "--out-dtype", flag)]
            assert all(shard.dtype == dtype for shard in shards)
            assert np.concatenate(shards).tolist() == tokens and peers.stored_documents(out) == expected
        rows = np.concatenate([np.load(path) for path in build("*.npy", "--row-len", "4200")])
        assert rows.tolist() == [(document + [-100] * 4200)[:4200] for document in expected]
        print(f"NumPy {np.__version__} read {len(tokens)} tokens in four types, and {len(rows)} rows")

        for flag, (dtype, magic) in {"u16": ("<u2", [20240520, 1]), "u32": ("<u4", [20240801, 7])}.items():
            read: list[int] = []
            for path in build("*.bin", "--out-format", "llmc", "--out-dtype", flag):
                data = np.fromfile(path, dtype, offset=1024)
                assert np.fromfile(path, "<i4", 256).tolist() == [*magic, len(data), *[0] * 253]
                read += data.tolist()
            assert read == tokens
        print("NumPy read llm.c shards in both versions")

        for flag, kind in {"u16": np.uint16, "i32": np.int32}.items():
            found: list[list[int]] = []
            for path in build("*.bin", "--out-format", "megatron", "--out-dtype", flag):
                dataset = IndexedDataset(str(path.with_suffix("")))
                assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
                writer = IndexedDatasetBuilder(f"{name}/theirs.bin", dtype=kind)
                for number in range(len(dataset)):
                    found.append(dataset[number].tolist())
                    writer.add_document(torch.tensor(found[-1]), [len(found[-1])])
                writer.finalize(f"{name}/theirs.idx")
                for suffix in [".bin", ".idx"]:
                    assert filecmp.cmp(path.with_suffix(suffix), f"{name}/theirs{suffix}", shallow=False)
            assert found == expected
        print(f"Megatron read {len(expected)} documents in two types, and its writer gave the same bytes")


if __name__ == "__main__":
    main()
