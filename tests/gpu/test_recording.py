"""A trace holds exactly the events that tests/programs/counts.cu can be seen to make."""

import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

WARPS = 200 * 3
RINGS = {"default ring": [], "tiny ring": ["--ring-kib", 1]}


@pytest.fixture
def record(warptrace, build, tmp_path):
    def tables(mode, *options):
        trace = tmp_path / "trace"
        run = warptrace.run(
            "record", "--timeout", 100, *options, "-o", trace, "--", build("tests/programs/counts.cu"), mode
        )
        assert run.returncode == 0, run.stderr
        return [pq.read_table(trace / name).to_pydict() for name in ["launches", "events", "patterns"]]

    return tables


def kinds_by_launch(events):
    kinds = {}
    for (launch, kind), count in Counter(zip(events["launch"], events["kind"], strict=True)).items():
        kinds.setdefault(launch, {})[kind] = count
    return kinds


def by_hand(turns):
    once = dict.fromkeys(["block_enter", "block_exit", "global_store"], WARPS)
    return once | {"shared_store": turns * WARPS, "shared_load": turns * WARPS, "barrier_sync": 2 * turns * WARPS}


@pytest.mark.parametrize("ring", RINGS)
def test_plain_launches(record, ring):
    launches, events, _ = record("plain", *RINGS[ring])
    assert kinds_by_launch(events) == {launch: by_hand(50 + launch) for launch in range(3)}
    assert (launches["grid_x"], launches["block_x"], launches["shared_bytes"]) == ([200] * 3, [96] * 3, [32] * 3)


@pytest.mark.parametrize("ring", RINGS)
def test_two_graphs_at_once(record, ring):
    launches, events, _ = record("graphs", *RINGS[ring])
    kinds = kinds_by_launch(events)
    replays = {}
    for launch, node in zip(launches["id"], launches["node"], strict=True):
        replays.setdefault(node, []).append(kinds[launch])
    nodes = sorted(replays.values(), key=lambda counts: counts[0]["shared_load"])
    assert nodes == [[by_hand(turns)] * 5 for turns in range(50, 54)]
    assert launches["shared_bytes"] == [64, 64, 0, 0] * 5


def test_launches_are_not_serialised(record):
    _, events, _ = record("handshake")
    assert [kinds["block_exit"] for kinds in kinds_by_launch(events).values()] == [1, 1]


def test_every_lane_has_its_address(record):
    _, events, patterns = record("scatter")
    offsets = dict(zip(patterns["id"], patterns["offsets"], strict=True))
    rows = zip(events["launch"], events["kind"], events["mask"], events["address"], events["pattern"], strict=True)
    stores = [row[2:] for row in sorted(rows) if row[1] == "global_store"]
    found = [
        {lane: address + offsets[pattern][lane] - stores[0][1] for lane in range(32) if mask >> lane & 1}
        for mask, address, pattern in stores
    ]
    assert found == [
        {lane: lane * lane * spread for lane in range(32) if not thinned or lane % 3}
        for spread in [1, 1 << 10, 1 << 21]
        for thinned in [False, True]
    ] + [
        {lane: (1 << 30) + lane % 8 + lane // 8 * pitch for lane in range(lanes)}
        for pitch in [40, -100, (1 << 23) - 1, 1 << 23, -(1 << 23)]
        for lanes in [32, 13]
    ]


@pytest.mark.parametrize(
    ("options", "recorded"),
    [
        (["--launch-skip", 1, "--launch-count", 1], [False, True, False]),
        (["--launch-skip", 1, "--launch-repeats", 1], [False, True, False]),
        (["--kernel", "^rot"], [True] * 3),
        (["--kernel", "other"], [False] * 3),
        (["--exclude-kernel", "rotate"], [False] * 3),
    ],
)
def test_a_filtered_launch_stays_but_has_no_events(record, options, recorded):
    launches, events, _ = record("plain", *options)
    assert launches["recorded"] == recorded
    assert kinds_by_launch(events) == {launch: by_hand(50 + launch) for launch in range(3) if recorded[launch]}


@pytest.mark.parametrize("library", ["cublas", "triton", "captured"])
def test_kernels_with_tensor_stores_are_probed_and_still_compute_their_results(gpu, warptrace, tmp_path, library):
    program = Path(__file__).parent.parent / "programs/tensor_stores.py"
    run = warptrace.run("check", "--timeout", 100, "-o", tmp_path / "trace", "--", sys.executable, program, library)
    assert run.returncode == 0, run.stdout + run.stderr
    events = pq.read_table(tmp_path / "trace/events").to_pydict()
    assert sum("tensor_store" in kinds for kinds in kinds_by_launch(events).values()) == 4
