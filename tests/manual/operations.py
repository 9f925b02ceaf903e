"""What the manual's pages on operations assume that the reader has."""

import os
import sys
from pathlib import Path

import numpy as np
from servers import s3_options


def bucket(monkeypatch, stack):
    """s3://my-bucket on a local server, which is where every S3 client is sent."""
    import fsspec
    import s3fs

    options = stack.enter_context(s3_options())
    keys = f"aws_access_key_id = {options['key']}\naws_secret_access_key = {options['secret']}\n"
    Path("credentials").write_text(f"[default]\n{keys}[research]\n{keys}")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.path.abspath("credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", options["endpoint_url"])
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": options["endpoint_url"]})
    stack.callback(s3fs.S3FileSystem.clear_instance_cache)

    s3 = fsspec.filesystem("s3", **options)
    s3.mkdir("my-bucket")
    s3.put("imagenet/train", "my-bucket/train", recursive=True)
    s3.pipe("my-bucket/train.txt", b"train/a/00.jpg 0\ntrain/b/01.jpg 1\n")
    for shard in range(8):
        s3.put_file("train-000.tar", f"my-bucket/train-{shard:03}.tar")


def one_rank(monkeypatch, stack):
    """The variables that torchrun sets. test_many_gpus_page.py uses the real launcher."""
    variables = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
    variables |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # A process group replaces it.

    @stack.callback
    def leave_no_group():
        """If the page fails, every later loader would take its rank from the group."""
        from torch import distributed

        if distributed.is_initialized():
            distributed.destroy_process_group()


def recordings(monkeypatch, stack):
    signals = np.random.default_rng(0).normal(size=(20, 3, 1000))
    for number, signal in enumerate(signals):
        folder = Path("recordings", ("running", "walking")[number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number:03}.npy", signal)


SETUPS = {
    "how-to/remote-storage.md": bucket,
    "how-to/many-gpus.md": one_rank,
    "how-to/own-source-or-op.md": recordings,
    "storage.md": bucket,
}
NEEDS_FRAMEWORKS = {"how-to/remote-storage.md", "storage.md"}
