"""What needs no cluster. tests/flows/test_on_a_server.py has a real one."""

import os
from contextlib import ExitStack


def test_each_worker_of_a_host_claims_another_gpu_until_it_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    from flows.runtime import dask_cluster as cluster

    monkeypatch.setattr(cluster, "_gpu_lock", claims := ExitStack())
    with claims:
        assert [cluster.claim_gpu(tmp_path, ["3", "5"]) for _ in range(2)] == ["3", "5"]
        assert cluster.claim_gpu(tmp_path, ["3", "5"]) in ("3", "5")
    with claims:
        assert cluster.claim_gpu(tmp_path, ["3", "5"]) == "3"


def test_local_workers_share_only_the_cores_that_this_process_may_use(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    from flows.runtime import dask_cluster as cluster

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr(cluster, "LocalCluster", dict)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert cluster._local_cluster()["env"]["OMP_NUM_THREADS"] == "1"
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_cluster_needs_prefect(cli, shop):
    assert "not both" in cli("prepare", shop, "--dask", "local", "--no-prefect")[2]
