"""Each recipe against an answer worked out by hand: from a case's source, or from a few synthetic events."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CASES = Path(__file__).parent.parent / "datasets/cases"
REVERSE = CASES / "race_missing_syncthreads.ok"
TENSORS = CASES / "async_tma_tensor_stage_overwritten.ok"


@pytest.fixture
def recipe(warptrace):
    def run(name, trace, columns, **parameters):
        options = [f"--param={key}={value}" for key, value in parameters.items()]
        rows = warptrace.report("query", trace, "--recipe", name, *options)
        return [tuple(row[column] for column in columns.split()) for row in rows]

    return run


def synthetic(folder, events):
    """A trace of one warp's events. Each is (line, kind, address, size, lane -> offset) or has other columns too."""
    trace = shutil.copytree(REVERSE, folder / "trace")
    manifest = json.loads((trace / "manifest.json").read_text())
    tables = {"events": [], "patterns": [], "sites": []}
    for id, (line, kind, address, size, offset, *others) in enumerate(events, 1):
        event = {"kind": kind, "site": id, "mask": 2**32 - 1, "address": address, "pattern": id, "size": size}
        tables["events"].append(event | {"order": id} | dict(*others))
        tables["patterns"].append({"id": id, "offsets": [offset(lane) for lane in range(32)]})
        tables["sites"].append({"id": id, "line": line})
    for name, rows in tables.items():
        like = pq.read_table(trace / name)
        shutil.rmtree(trace / name)
        (trace / name).mkdir()
        rows = [like.to_pylist()[0] | {"block": 0, "warp": 0, "value": 0, "flags": 0} | row for row in rows]
        pq.write_table(pa.Table.from_pylist(rows, like.schema), trace / name / "0000000.parquet")
        manifest["tables"][name] = [{"number": 0, "series": 0, "rows": len(rows)}]
    (trace / "manifest.json").write_text(json.dumps(manifest | {"checksum": None}))
    return trace


def stride(step):
    return lambda lane: lane * step


def test_who_touched(recipe):
    # The tile starts at 0x400. Its word 5 is written by thread 5 and read by thread 127 - 5, in both blocks.
    for byte in (0x414, 0x417):
        assert recipe("who-touched", REVERSE, "block thread op line times", address=hex(byte)) == [
            (block, *access, 1) for block in (0, 1) for access in [(5, "write", 10), (122, "read", 12)]
        ]
    assert recipe("who-touched", REVERSE, "thread", address="0x600") == []


def test_bank_conflicts(recipe, tmp_path):
    events = [
        (1, "shared_load", 0, 4, stride(4)),  # a bank each
        (2, "shared_load", 0, 4, stride(0)),  # a broadcast
        (3, "shared_store", 0, 4, stride(128)),  # 32 words of one bank
        (3, "shared_load", 0, 4, stride(8)),  # two words in each even bank
        (4, "shared_load", 0, 4, stride(132)),  # padded
        (5, "shared_load", 0, 16, stride(16)),  # each quarter fills the banks once
        (6, "matrix_load", 0, 16, stride(128)),  # 8 ways in each of 4 quarters
        (7, "shared_load", 0, 8, stride(16)),  # 2 ways in each half
        (8, "shared_load", 0, 1, stride(1)),  # four lanes to a word
        (9, "shared_load", 0, 4, stride(128), {"mask": 0b1111}),
        (10, "global_load", 0, 4, stride(128)),
    ]
    assert recipe("bank-conflicts", synthetic(tmp_path, events), "line requests conflicts worst") == [
        (3, 2, 31 + 1, 31),
        (6, 1, 4 * 7, 28),
        (9, 1, 3, 3),
        (7, 1, 2, 2),
    ]


def test_uncoalesced(recipe, tmp_path):
    events = [
        (1, "global_load", 0x1000, 4, stride(4)),
        (2, "global_load", 0x1004, 4, stride(4)),  # straddles a fifth sector
        (2, "global_load", 0x1000, 4, stride(4), {"pattern": 2}),  # the same pattern, aligned
        (3, "global_store", 0x1000, 4, stride(256)),  # a sector for each lane
        (4, "global_load", 0x1000, 4, stride(0)),
        (5, "global_load", 0x107C, 4, stride(-4)),
        (6, "copy_async", 0, 16, stride(32), {"address2": 0x1000, "pattern2": 7}),  # half of each sector
        (7, "shared_load", 0, 4, stride(256)),
    ]
    assert recipe("uncoalesced", synthetic(tmp_path, events), "line requests sectors ideal excess") == [
        (3, 1, 32, 4, 28),
        (6, 1, 32, 16, 16),
        (2, 2, 9, 8, 1),
    ]


def test_barrier_phases_of_a_recording(recipe):
    # `full[0]`: the producer, warp 2, arrives and copies; both consumer warps then see phase 0 complete.
    rows = recipe("barrier-phases", TENSORS, "phase kind warp", first="0x600", last="0x600")
    rows = [row for row in rows if row[1] != "mbarrier_wait_failed"]
    assert rows[:3] == [(0, "mbarrier_init", 0), (0, "mbarrier_arrive", 2), (0, "tensor_load", 2)]
    assert sorted(rows[3:]) == [(0, "mbarrier_wait", 0), (0, "mbarrier_wait", 1)]


def test_barrier_phases_are_counted_and_start_again(recipe, tmp_path):
    even, odd = 4, 12
    steps = [
        ("init", 0, 0),
        ("wait", even, -1),
        ("arrive", even, 0),
        ("wait_failed", even, 0),
        ("wait", odd, 0),
        ("arrive", odd, 1),
        ("arrive", even, 2),
        ("wait", odd, 2),
        ("init", 0, 0),
        ("arrive", even, 0),
    ]
    events = [(1, f"mbarrier_{kind}", 0x408, 8, stride(0), {"flags": flags}) for kind, flags, _ in steps]
    events.insert(3, (1, "mbarrier_arrive", 0x400, 8, stride(0), {"flags": even}))
    rows = recipe("barrier-phases", synthetic(tmp_path, events), "barrier_address phase")
    assert rows == [(0x400, 0)] + [(0x408, phase) for *_, phase in steps]


@pytest.mark.parametrize(("variant", "depth"), [("ok", 2), ("bug", 3)])
def test_copies_in_flight_by_group(recipe, variant, depth):
    # Six tiles of 16 bytes a thread. Each wait leaves `depth - 1` groups pending, and one more is then issued.
    trace = CASES / f"async_wait_group_too_loose.{variant}"
    rows = recipe("copies-in-flight", trace, "pipeline stage copies bytes in_flight", block=1, thread=40)
    assert rows == [("cp.async", stage, 1, 16, min(stage + 1, depth)) for stage in range(6)]


def test_copies_in_flight_of_a_cuda_pipeline(recipe):
    # Four tiles of 16 bytes a thread go through two stages, which are both filled before the first wait.
    rows = recipe("copies-in-flight", CASES / "async_cuda_pipeline_early_release.ok", "stage copies bytes in_flight")
    assert [row[:3] for row in rows] == [(0, 2, 32), (1, 2, 32)] and rows[1][3] == 2


def test_copies_in_flight_by_barrier(recipe, tmp_path):
    def copy(barrier):
        return (1, "bulk_load", 0x800, 256, stride(0), {"barrier": barrier, "address2": 0x1000, "mask": 1})

    def wait(barrier):
        return (2, "mbarrier_wait", barrier, 8, stride(0))

    # In flight after each: 1, 2, 3, 1, 1, 2, 1, 0.
    events = [copy(0x400), copy(0x400), copy(0x408), wait(0x400), wait(0x400), copy(0x400), wait(0x408), wait(0x400)]
    assert recipe("copies-in-flight", synthetic(tmp_path, events), "stage barrier_address copies bytes in_flight") == [
        (0, 0x400, 3, 768, 2),
        (1, 0x408, 1, 256, 3),
    ]


def test_bytes_moved(recipe):
    # 256 ints go in on a stream of their own, and come back on the default stream.
    rows = recipe("bytes-moved", CASES / "host_async_copy_then_kernel_other_stream.ok", "direction copies bytes stream")
    assert [row[:3] for row in rows] == [("device_to_host", 1, 1024), ("host_to_device", 1, 1024)]
    assert rows[0][3] != rows[1][3]


def test_busiest_sites(recipe, tmp_path):
    events = [(7, "shared_load", 0, 4, stride(4), {"site": 1, "mask": mask}) for mask in (1, 3, 0xFF)]
    events += [(8, "global_load", 0, 4, stride(4), {"site": 4})] * 2 + [(9, "barrier_sync", 0, 0, stride(0))]
    assert recipe("busiest-sites", synthetic(tmp_path, events), "line kind events lanes", top=2) == [
        (7, "shared_load", 3, 11),
        (8, "global_load", 2, 64),
    ]


def test_a_recipe_takes_a_kernel_by_either_name(recipe, warptrace):
    trace = CASES / "host_two_streams_same_buffer.bug"
    kernels = {kernel for (kernel,) in recipe("busiest-sites", trace, "kernel")}
    assert len(kernels) > 1
    for kernel in kernels:
        for name in (kernel, kernel.split("(")[0].split()[-1]):
            assert set(recipe("busiest-sites", trace, "kernel", kernel=name)) == {(kernel,)}
    (name,) = {kernel for (kernel,) in recipe("barrier-phases", TENSORS, "kernel")}
    for each in ("bank-conflicts", "uncoalesced", "barrier-phases", "copies-in-flight"):
        options = [TENSORS, "--recipe", each]
        assert warptrace.report("query", *options, f"-pkernel={name}") == warptrace.report("query", *options)


def test_a_tensor_load_has_its_bytes(recipe):
    stages = recipe("copies-in-flight", TENSORS, "copies bytes")
    assert stages and all(bytes == copies * stages[0][1] // stages[0][0] > 0 for copies, bytes in stages)


def test_every_recipe_keeps_traces_apart(warptrace):
    traces = [TENSORS, CASES / "async_wait_group_too_loose.ok", CASES / "host_two_streams_same_buffer.bug"]
    names = [line.split()[0] for line in warptrace.run("query", "--list").stdout.split("Recipes:\n")[1].splitlines()]
    assert len(names) == 7
    for name in names:
        options = [
            "--recipe",
            name,
            *{"who-touched": ["-paddress=0x400"], "busiest-sites": ["-ptop=9999"]}.get(name, []),
        ]
        together = warptrace.report("query", *traces, *options)
        for trace in traces:
            alone = [{"trace": str(trace)} | row for row in warptrace.report("query", trace, *options)]
            assert [row for row in together if row["trace"] == str(trace)] == alone, name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--recipe=who-touched"], "--param address="),
        (["--recipe=who-touched", "--param=address=0 OR 1=1"], "not a number"),
        (["--recipe=busiest-sites", "--param=tpo=1"], "no parameter `tpo`"),
        (["--recipe=bytes-moved", "--param=kernel=reverse"], "no parameter `kernel`"),
        (["--recipe=uncoalesced", "--param=kernel=revers"], "no kernel `revers`. The nearest: `"),
        (["--recipe=bank-conflict"], "`bank-conflicts`"),
    ],
)
def test_bad_parameters_are_refused(warptrace, options, message):
    run = warptrace.run("query", REVERSE, *options)
    assert run.returncode == 2 and message in run.stderr, run
