"""The Ray tasks on a real cluster of two nodes on loopback. `test_python.py` runs this where the wheel is installed."""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

# Ray then neither looks for this machine's outside address nor reports on itself.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

import warptrace
from warptrace import distributed

sys.path.append(str(Path(__file__).parent.parent))
from s3_server import s3  # noqa: F401

DATASETS = Path(__file__).parent.parent.parent / "datasets"
ENTRIES = ["cases/host_two_streams_same_buffer.bug", "cases/host_graph_missing_edge.bug", "workloads/train"]
NODE = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}


def local(*arguments):
    run = subprocess.run([sys.executable, "-m", "warptrace", *arguments], capture_output=True, check=False)
    assert run.stdout, run.stderr
    return distributed.Result(run.stdout, run.returncode)


@pytest.fixture(scope="module")
def archive(s3):  # noqa: F811
    url = s3.new_url()
    for name in ENTRIES:
        assert local("archive", "add", url, DATASETS / name, "--name", name).status == 0
    return url


@pytest.fixture(scope="module")
def cluster(archive):
    """Its nodes have the server's settings in their environment."""
    quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0, "health_check_failure_threshold": 4}
    cluster = Cluster(
        initialize_head=True, head_node_args={**NODE, "include_dashboard": False, "_system_config": quick}
    )
    cluster.add_node(**NODE)
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@contextlib.contextmanager
def a_node_dies(cluster):
    """Kills the second node while it runs a task, and afterwards starts another."""
    (node,) = cluster.worker_nodes
    raylet, over, victims = psutil.Process(node.all_processes["raylet"][0].process.pid), threading.Event(), []

    def watch():
        while not victims and not over.wait(0.001):
            with contextlib.suppress(psutil.Error):
                processes = raylet.children(recursive=True)
                if any(process.name() == "warptrace" and process.suspend() is None for process in processes):
                    victims.extend(processes)
        for process in victims:
            with contextlib.suppress(psutil.Error):
                process.kill()
        cluster.remove_node(node, allow_graceful=False)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
        cluster.add_node(**NODE)
    assert victims, "no task ran on the second node"


@pytest.mark.parametrize("name", ENTRIES)
def test_a_trace_in_shards(cluster, archive, name):
    result = distributed.analyze(archive, name, rules="all", shards=5)
    assert result == local("analyze", "--format=json", "--rules=all", DATASETS / name)
    assert ("stream-race" in {finding.rule for finding in result.report().findings}) == name.endswith(".bug")


def test_an_archive_in_batches(cluster, archive):
    assert distributed.check_archive(archive) == local("archive", "check", "--format=json", archive)
    changed = distributed.check_archive(archive, ["cases/*"], rules="all")
    assert changed == local("archive", "check", "--format=json", "--rules=all", archive, "cases/*")


def test_a_node_dies_among_the_shards(cluster, archive):
    with a_node_dies(cluster):
        result = distributed.analyze(archive, "workloads/train", rules="all", shards=40)
    assert result == local("analyze", "--format=json", "--rules=all", DATASETS / "workloads/train")


def test_a_node_dies_among_the_batches(cluster, monkeypatch):
    monkeypatch.setattr(distributed, "BATCH_ENTRIES", 2)
    with a_node_dies(cluster):
        result = distributed.check_archive(DATASETS)
    assert result == local("archive", "check", "--format=json", DATASETS)


def test_the_command_and_its_errors(cluster, archive):
    command = [sys.executable, "-m", "warptrace.distributed", "analyze", archive, "--entry", ENTRIES[0]]
    run = subprocess.run(command, env=os.environ | {"RAY_ADDRESS": cluster.address}, capture_output=True, check=False)
    assert distributed.Result(run.stdout, run.returncode) == local("analyze", "--format=json", DATASETS / ENTRIES[0])
    with pytest.raises(warptrace.Error, match="no entry called"):
        distributed.analyze(archive, "absent")
    with pytest.raises(warptrace.Error, match="no rule called"):
        distributed.analyze(archive, ENTRIES[0], rules="absent")
