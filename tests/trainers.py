"""What the tests of trainers share."""

import contextlib
import json
import os
import socket
from pathlib import Path

import numpy as np
from support import ROW, script


class Logged:
    """Sample i is a row filled with i, and the label i. Every read is noted in a file."""

    def __init__(self, size, log=os.devnull):
        self.size, self.log = size, log

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        with open(self.log, "a") as file:
            print(index, file=file)
        return {"x": np.full(ROW, index, np.float32), "labels": index}

    def reads(self):
        return [int(line) for line in Path(self.log).read_text().split()]


def flat(batches):
    return [row for batch in batches for row in batch]


def on_ranks(count, folder, module, function):
    """What `function(folder)` of a module in integrations/ returns on `count` CPU ranks."""
    code = f"""
        import json, os, pathlib, sys, torch
        from integrations.{module} import {function}
        folder = pathlib.Path(sys.argv[1])
        (folder / f"rank{{os.environ['RANK']}}.json").write_text(json.dumps({function}(folder)))
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "ACCELERATE_USE_CPU": "true",
        "HF_HUB_OFFLINE": "1",
    }
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in map(str, range(count)):
            (home := folder / f"program{rank}").mkdir()
            program = script(home, code, folder, RANK=rank, LOCAL_RANK=rank, **shared)
            processes.append(stack.enter_context(program))
        for process in processes:
            errors = process.communicate(timeout=110)[1]
            assert process.returncode == 0, errors
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(count)]
