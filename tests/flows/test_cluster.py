"""What needs no cluster. tests/flows/test_on_a_server.py has a real one."""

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


def test_a_cluster_needs_prefect(cli, shop):
    assert "not both" in cli("prepare", shop, "--dask", "local", "--no-prefect")[2]
