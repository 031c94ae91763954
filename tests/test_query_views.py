"""The views `accesses`, `requests`, `host_accesses` and `barrier_uses`, against the cases' sources and `diff`."""

from collections import Counter
from pathlib import Path

import duckdb
import pytest

DATASETS = Path(__file__).parent.parent / "datasets"
CASES = DATASETS / "cases"


@pytest.fixture
def rows(warptrace):
    return lambda *arguments: [tuple(row.values()) for row in warptrace.report("query", *arguments)]


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("clean_cp_async_zero_fill.ok", "copy_async"),
        ("clean_multicast_cluster.ok", "bulk_load"),
        ("clean_grid_sync.ok", "global_atomic"),
        ("async_st_async_read_before_wait.ok", "async_store"),
        ("async_tma_tensor_stage_overwritten.ok", "tensor_load"),
        ("async_tensor_store_before_barrier.ok", "tensor_store"),
        ("async_wgmma_no_proxy_fence.ok", "wgmma"),
    ],
)
def test_the_views_add_up_to_the_totals_of_diff(warptrace, rows, case, kind):
    other = CASES / "memory_leak.ok"
    totals = Counter()
    for kernel in warptrace.report("diff", other, CASES / case)["kernels"]:
        totals.update(kernel["new"])
    totals = {measure: amount for measure, amount in totals.items() if "_bytes" in measure}
    for view, size in [("accesses", "size"), ("requests", "size * lanes")]:
        measure = "if(space = 'local', 'local_bytes', space || if(op = 'read', '_bytes_read', '_bytes_written'))"
        query = f"SELECT {measure}, sum({size} * (1 + coalesce(repeats, 0))) FROM {view} GROUP BY 1"
        assert dict(rows(CASES / case, query)) == totals
    assert (kind,) in rows(CASES / case, "SELECT DISTINCT kind FROM accesses")


@pytest.mark.parametrize("case", ["race_ldmatrix_before_barrier.ok", "race_byte_overlap.ok"])
def test_each_lane_is_where_the_stored_patterns_say(rows, case):
    kinds = "kind IN ('global_store', 'shared_store', 'matrix_load')"
    stored = f"""
        SELECT block, warp, site, lane, count(*), sum(address + offsets[lane + 1]), sum(size)
        FROM '{CASES / case}/events/*.parquet' e JOIN '{CASES / case}/patterns/*.parquet' p ON e.pattern = p.id, range(32) t(lane)
        WHERE {kinds} AND (mask >> lane) & 1 = 1 AND block = 0 GROUP BY ALL ORDER BY ALL
    """
    ours = f"""
        SELECT block, warp, site, lane, count(*), sum(address), sum(size) FROM accesses
        WHERE {kinds} AND block = 0 GROUP BY ALL ORDER BY ALL
    """
    assert rows(CASES / case, ours) == duckdb.sql(stored).fetchall() != []


def test_counting_accesses_without_their_lanes_gives_the_same(rows):
    trace = CASES / "async_wgmma_no_proxy_fence.ok"
    query = "SELECT kind, {} FROM accesses WHERE block = 0 GROUP BY kind ORDER BY kind"
    assert rows(trace, query.format("count(*)")) == rows(trace, query.format("count(lane)"))


def test_an_access_joins_the_allocation_that_was_there(rows):
    query = """
        SELECT m.size, bool_and(a.address BETWEEN m.address AND m.address + m.size - 1), count(*)
        FROM accesses a LEFT JOIN allocations m ON m.process = a.process AND m.seq = a.allocation
        WHERE space = 'global' GROUP BY m.size
    """
    # 256 threads each write an int of the one buffer.
    assert rows(CASES / "race_missing_syncthreads.ok", query) == [(1024, True, 256)]
    freed = "SELECT count(*) FROM accesses WHERE space = 'global' AND allocation IS NULL"
    assert rows(CASES / "memory_global_use_after_free.ok", freed) == [(0,)]
    assert rows(CASES / "memory_global_use_after_free.bug", freed) != [(0,)]


def test_a_pitched_copy_is_its_rows(rows):
    trace = CASES / "host_memcpy2d_overlaps_kernel.bug"
    ((seq, start, width, height, pitch),) = rows(
        trace, "SELECT seq, dst_address, width, height, dst_pitch FROM memcpys WHERE height > 1 AND dst_pitch > width"
    )
    written = rows(trace, f"SELECT address, size FROM host_accesses WHERE seq = {seq} AND op = 'write'")
    assert written == [(start + row * pitch, width) for row in range(height)]
    touched = who_touched(rows, trace, start + pitch)
    assert (seq, "write") in touched and (seq, "write") not in who_touched(rows, trace, start + width)


def who_touched(rows, trace, address):
    return [(row[1], row[7]) for row in rows(trace, "--recipe=who-touched", f"-paddress={address}")]


def test_the_phases_of_a_ring_go_up_by_one(rows):
    query = """
        SELECT barrier_address, list(DISTINCT phase ORDER BY phase) FROM barrier_uses
        WHERE block = 0 AND role = 'arrive' GROUP BY barrier_address
    """
    barriers = rows(CASES / "clean_warp_specialised_ring.ok", query)
    assert len(barriers) > 2 and all(len(phases) > 1 and phases == list(range(len(phases))) for _, phases in barriers)
