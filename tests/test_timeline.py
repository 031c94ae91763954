"""`warptrace export --perfetto`, read back with Perfetto's published schema and its rules for slices."""

import shutil
import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

DATASETS = Path(__file__).parent.parent / "datasets"
CASES = DATASETS / "cases"


@dataclass
class Slice:
    name: str
    start: int
    end: int
    details: dict


def read(data):
    """The slices of each track, by the track's name."""
    names, clocks, open_slices, tracks = {}, {}, defaultdict(list), defaultdict(list)
    for packet in Trace.FromString(data).packet:
        track, event = packet.track_descriptor, packet.track_event
        assert not any(map(UnknownFieldSet, [packet, track, event, *event.debug_annotations]))
        assert packet.trusted_packet_sequence_id
        if packet.HasField("track_descriptor"):
            assert track.uuid not in names and (not track.HasField("parent_uuid") or track.parent_uuid in names)
            names[track.uuid] = track.name
            continue
        # Perfetto sorts by time and pairs each end with the latest begin, so the file's order must be that order.
        assert packet.HasField("timestamp") and packet.timestamp >= clocks.get(event.track_uuid, 0)
        clocks[event.track_uuid] = packet.timestamp
        if event.type == TrackEvent.TYPE_SLICE_END:
            open_slices[event.track_uuid].pop().end = packet.timestamp
            continue
        details = {detail.name: detail.string_value for detail in event.debug_annotations}
        new = Slice(event.name, packet.timestamp, packet.timestamp, details)
        tracks[names[event.track_uuid]].append(new)
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            open_slices[event.track_uuid].append(new)
    assert not any(open_slices.values())
    return {name: sorted(slices, key=lambda one: one.start) for name, slices in tracks.items()}


@pytest.fixture
def export(warptrace):
    return lambda *arguments: read(subprocess.check_output([warptrace.path, "export", "--perfetto", *arguments]))


def on(tracks, prefix):
    return [one for name, slices in tracks.items() if name.startswith(prefix) for one in slices]


def test_the_host(warptrace, export):
    trace = DATASETS / "workloads/train"
    tracks = export(trace)
    calls = warptrace.report("query", trace, "SELECT name, start_ns, end_ns FROM api_calls")
    assert Counter((one.name, one.start, one.end) for one in on(tracks, "thread")) == Counter(
        tuple(call.values()) for call in calls
    )
    query = "SELECT id, stream, start_ns, end_ns FROM launches l JOIN api_calls c ON l.call = c.seq"
    for id, stream, start, end in (row.values() for row in warptrace.report("query", trace, query)):
        (launch,) = (one for one in tracks[f"stream {stream:#x}"] if one.details.get("launch") == str(id))
        assert start <= launch.start < launch.end <= end
    copied = sum(int(one.details["bytes"]) for one in on(tracks, "stream") if one.name.startswith("copy"))
    assert [{"bytes": copied}] == warptrace.report("query", trace, "SELECT sum(size) AS bytes FROM memcpys")


def test_nvtx_ranges_cover_their_launches(export, tmp_path):
    trace = shutil.copytree(DATASETS / "workloads/train", tmp_path / "trace")
    (file,) = (trace / "launches").iterdir()
    table = pq.read_table(file)
    ranges = ["", "step/forward", "step/forward", "step/backward", "", "step"] + [""] * (len(table) - 6)
    pq.write_table(table.drop_columns({"nvtx"} & set(table.column_names)).append_column("nvtx", pa.array(ranges)), file)
    tracks = export(trace)
    launches = {int(one.details["launch"]): one for one in on(tracks, "stream") if "launch" in one.details}
    expected = [("step", 1, 3), ("forward", 1, 2), ("backward", 3, 3), ("step", 5, 5)]
    assert [(one.name, one.start, one.end) for one in tracks["NVTX ranges"]] == [
        (name, launches[first].start, launches[last].end) for name, first, last in expected
    ]


@pytest.mark.parametrize("case", ["race_missing_syncthreads.bug", "host_two_streams_same_buffer.bug"])
def test_a_finding_stands_at_its_work(warptrace, export, case):
    tracks = export(CASES / case)
    findings = warptrace.report("analyze", CASES / case)["findings"]
    assert [one.details["message"] for one in tracks["findings"]] == [finding["message"] for finding in findings] != []
    assert {one.start for one in tracks["findings"]} <= {one.start for one in on(tracks, "stream")}


def test_a_barrier_holds_every_warp_until_the_last_arrives(export):
    tracks = export(CASES / "race_missing_syncthreads.ok", "--block=1")
    warps = [tracks[f"warp {warp}"] for warp in range(4)]
    kinds = ["block_enter", "shared_store", "barrier_sync", "shared_load", "global_store", "block_exit"]
    assert [[one.name for one in warp] for warp in warps] == [kinds] * 4
    assert max(warp[1].end for warp in warps) <= min(warp[2].end for warp in warps)
    assert warps[0][3].details["line"].endswith(".cu:12")


@pytest.mark.parametrize(("variant", "depth"), [("ok", 2), ("bug", 3)])
def test_groups_are_in_flight_until_their_wait(export, variant, depth):
    # Six tiles. Each wait leaves `depth - 1` groups pending, and one more is then issued.
    copies = export(CASES / f"async_wait_group_too_loose.{variant}", "--launch=0")["in flight"]
    copies = [one for one in copies if one.details["warp"] == "0"]
    flying = [sum(other.start <= one.start < other.end for other in copies) for one in copies]
    assert flying == [min(tile + 1, depth) for tile in range(6)]


def test_a_tensor_load_is_in_flight_until_its_phase_ends(export):
    tracks = export(CASES / "async_tma_tensor_stage_overwritten.ok", "--launch=0")
    loads = tracks["in flight"]
    assert len(loads) == sum(one.name == "tensor_load" for one in on(tracks, "warp")) > 1
    waits = {one.end for one in on(tracks, "warp") if one.name == "mbarrier_wait"}
    for load in loads:
        (phase,) = (
            one
            for one in tracks[f"mbarrier {load.details['mbarrier']}"]
            if one.name == f"phase {load.details['phase']}"
        )
        assert phase.start <= load.start < load.end == phase.end and phase.end in waits
    first_read = min(one.start for one in on(tracks, "warp") if one.name == "shared_load")
    assert loads[0].end <= first_read


@pytest.mark.parametrize("case", ["barrier_wrong_parity.bug", "clean_multicast_cluster.ok", "../workloads/attention"])
def test_hangs_clusters_and_real_kernels_give_every_event(warptrace, export, case):
    (row,) = warptrace.report("query", CASES / case, "SELECT count(*) AS n FROM events WHERE launch = 0 AND block = 0")
    assert len(on(export(CASES / case, "--block=0"), "warp")) == row["n"] > 0


def test_errors_leave_no_file_and_replace_none(warptrace, tmp_path):
    trace, output = CASES / "race_missing_syncthreads.ok", tmp_path / "run.pftrace"
    for option, message in [("--launch=7", "no launch 7"), ("--block=7", "no events of block 7")]:
        run = warptrace.run("export", trace, "--perfetto", option, "-o", output)
        assert run.returncode == 2 and message in run.stderr and not list(tmp_path.iterdir())
    assert warptrace.run("export", trace, "--perfetto", "-o", output).returncode == 0
    assert on(read(output.read_bytes()), "stream")
    assert "exists" in warptrace.run("export", trace, "--perfetto", "-o", output).stderr
