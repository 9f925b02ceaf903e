"""The ranks on a machine share its cores and its memory, whatever has started them."""

import os

import pytest
from support import output_of

import ringload as rl
from ringload import ops
from ringload._core import _launchers, _resources

LIGHTNING = "LOCAL_RANK=0 NODE_RANK=0 WORLD_SIZE"
SRUN = "SLURM_STEP_ID=0 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """It has 128 cores, no cgroup and no GPU. Call it with the variables and the rank's cores."""
    monkeypatch.setattr(_resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(_launchers, "_NVIDIA_GPUS", tmp_path / "gpus")
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def start(variables, cores=128, launchers_cores="0-127"):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
        monkeypatch.setattr(_resources, "launcher_cores", lambda _: launchers_cores)
        for variable in variables.split():
            monkeypatch.setenv(*variable.split("="))

    return start


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        ("", 1),
        ("LOCAL_WORLD_SIZE=8", 8),
        ("LOCAL_SIZE=8", 8),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=8", 8),
        ("MPI_LOCALNRANKS=8", 8),
        ("MV2_COMM_WORLD_LOCAL_SIZE=8", 8),
        (f"{SRUN}=8(x2) SLURM_NODEID=1 ENVIRONMENT=BATCH SLURM_TASKS_PER_NODE=64(x2)", 8),
        (f"{SRUN}=8(x3),4 SLURM_NODEID=2", 8),
        (f"{SRUN}=8(x3),4 SLURM_NODEID=3", 4),
        ("SLURM_NTASKS_PER_NODE=8 SLURM_LOCALID=3", 8),
        ("SLURM_TASKS_PER_NODE=8 SLURM_LOCALID=0 ENVIRONMENT=BATCH", 1),
        (f"{SRUN}=1(x2) LOCAL_WORLD_SIZE=8", 8),
        (f"{SRUN}=1(x4) SLURM_NTASKS=4 RANK=1 WORLD_SIZE=4 LOCAL_RANK=0", 1),
        (f"{SRUN}=1 SLURM_NTASKS=1 {LIGHTNING}=8", 8),
        (f"{LIGHTNING}=8 MASTER_ADDR=127.0.0.1", 8),
        (f"{LIGHTNING}=16 CUDA_VISIBLE_DEVICES=0,1,2,3", 4),
        ("LOCAL_RANK=1 NODE_RANK=2 RANK=9 WORLD_SIZE=16", 4),
        ("RANK=3 WORLD_SIZE=16 CUDA_VISIBLE_DEVICES=0", 1),
        ("RANK=3 WORLD_SIZE=16", 1),
    ],
)
def test_cores_and_memory_are_divided_by_the_ranks_on_the_machine(
    machine, monkeypatch, variables, ranks
):
    machine(variables)
    assert rl.Loader(range(99)).num_workers == 128 // ranks
    monkeypatch.setattr("ringload.ops._cache.available_memory", lambda: 16 * 5500)
    steps = [ops.Cache(1 << 30)]
    options = {"num_workers": 0, "world_size": 1, "batch_size": 20}
    with rl.Loader([bytes(4000)] * 20, steps, **options) as loader:
        list(loader)
        assert loader.stats().cache["stored"] in (16 // ranks, 16 // ranks - 1)


@pytest.mark.parametrize(
    ("variables", "cores", "launchers_cores", "workers"),
    [
        ("OMPI_COMM_WORLD_LOCAL_SIZE=8", 16, "0-127", 16),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=8", 64, "0-127", 16),
        ("LOCAL_WORLD_SIZE=8", 16, "0-127", 16),
        ("LOCAL_WORLD_SIZE=8", 16, "0-15", 2),
        ("LOCAL_WORLD_SIZE=2", 8, "0-7,64-71", 8),
        (f"{SRUN}=2 SLURM_CPUS_PER_TASK=10", 20, "0-127", 10),
    ],
)
def test_ranks_with_cores_of_their_own_keep_them(
    machine, variables, cores, launchers_cores, workers
):
    machine(variables, cores, launchers_cores)
    assert rl.Loader(range(9)).num_workers == workers


def test_the_launchers_cores_are_found_behind_a_wrapper(tmp_path):
    cores = sorted(os.sched_getaffinity(0))
    code = """
        import os, subprocess, sys
        from ringload._core._launchers import launcher_cores
        if len(sys.argv) == 1:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            subprocess.run([sys.executable, __file__, "rank"], check=True)
        else:
            print(launcher_cores("LOCAL_WORLD_SIZE"))
    """
    listed = output_of(tmp_path, code, LOCAL_WORLD_SIZE="2")
    assert sorted(_resources._listed_cores(listed)) == cores


def test_ranks_that_start_after_the_loader_is_made_count_too(machine):
    machine("")
    with rl.Loader(range(9)) as loader:
        machine(f"{LIGHTNING}=64")
        assert len(list(loader)) == 9 and loader.num_workers == loader.stats().workers == 2
