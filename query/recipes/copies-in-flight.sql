-- The asynchronous loads of each stage of one block's pipelines, and how many were in flight with them.
-- $kernel = NULL: the kernel.
-- $launch = NULL: the launch; by default the first that was recorded, of that kernel.
-- $block = 0: the block.
-- $thread = 0: the thread whose `cp.async` copies are followed.
-- A stage is a committed group of that thread, or an mbarrier on which its copies or the block's bulk and tensor
-- loads complete.
-- `in_flight` is the most copies of its pipeline that were issued and not yet waited for when the stage was filled.
WITH chosen AS (
  SELECT l.trace, min(l.id) AS launch, arg_min(name, l.id) AS kernel
  FROM launches l JOIN kernels k ON l.trace = k.trace AND l.kernel = k.id
  WHERE recorded AND ($launch IS NULL OR l.id = $launch) AND ($kernel IS NULL OR name = $kernel)
  GROUP BY l.trace
), of_block AS (
  SELECT trace, event, part * 0x100000000 + "order" AS step, warp, mask, kind, address, barrier, value, size
  FROM events JOIN chosen USING (trace, launch)
  WHERE launch BETWEEN (SELECT min(launch) FROM chosen) AND (SELECT max(launch) FROM chosen) AND block = $block
), delivered AS (
  SELECT trace, event, max(size) AS bytes
  FROM requests
  WHERE launch BETWEEN (SELECT min(launch) FROM chosen) AND (SELECT max(launch) FROM chosen) AND block = $block
    AND op = 'write' AND kind IN ('bulk_load', 'bulk_copy_shared', 'tensor_load')
  GROUP BY trace, event
), own AS (
  SELECT trace, event, step, kind, address, value, size
  FROM of_block
  WHERE warp = $thread // 32 AND ((mask >> ($thread % 32)) & 1) = 1
    AND kind IN ('copy_async', 'copy_async_arrive', 'pipeline_commit', 'pipeline_wait')
), counted AS (
  SELECT *,
    sum(kind = 'pipeline_commit') OVER (PARTITION BY trace ORDER BY event) AS committed,
    sum(kind = 'copy_async') OVER (PARTITION BY trace ORDER BY event) AS issued,
    sum(CASE WHEN kind = 'copy_async' THEN size ELSE 0 END) OVER (PARTITION BY trace ORDER BY event) AS moved
  FROM own
), waited AS (
  SELECT *, max(CASE WHEN kind = 'pipeline_wait' THEN committed - value ELSE 0 END) OVER (PARTITION BY trace ORDER BY event) AS done
  FROM counted
), commits AS (
  SELECT trace, committed, done, issued,
    issued - coalesce(lag(issued) OVER (PARTITION BY trace ORDER BY event), 0) AS copies,
    moved - coalesce(lag(moved) OVER (PARTITION BY trace ORDER BY event), 0) AS bytes
  FROM waited
  WHERE kind = 'pipeline_commit'
), ends AS (
  SELECT trace, committed AS done, issued AS landed FROM commits
), by_group AS (
  SELECT c.trace, 'cp.async' AS pipeline, committed - 1 AS stage, CAST(NULL AS UBIGINT) AS barrier_address,
    copies, bytes, issued - coalesce(landed, 0) AS in_flight
  FROM commits c LEFT JOIN ends e ON c.trace = e.trace AND c.done = e.done
  WHERE copies > 0
), signalled AS (
  SELECT trace, step, address AS barrier_address, true AS is_copy,
    issued - coalesce(lag(issued) OVER (PARTITION BY trace ORDER BY event), 0) AS copies,
    moved - coalesce(lag(moved) OVER (PARTITION BY trace ORDER BY event), 0) AS bytes
  FROM counted
  WHERE kind = 'copy_async_arrive'
  UNION ALL
  SELECT trace, step, coalesce(barrier, address) AS barrier_address,
    kind <> 'mbarrier_wait' AS is_copy, CAST(kind <> 'mbarrier_wait' AS BIGINT) AS copies, bytes
  FROM of_block LEFT JOIN delivered USING (trace, event)
  WHERE kind IN ('bulk_load', 'bulk_copy_shared', 'tensor_load', 'mbarrier_wait')
), begun AS (
  SELECT *, sum(copies) OVER (PARTITION BY trace, barrier_address ORDER BY step) AS issued FROM signalled
), pending AS (
  SELECT *, issued - max(CASE WHEN is_copy THEN 0 ELSE issued END) OVER (PARTITION BY trace, barrier_address ORDER BY step) AS open
  FROM begun
), changes AS (
  SELECT *, open - coalesce(lag(open) OVER (PARTITION BY trace, barrier_address ORDER BY step), 0) AS change FROM pending
), flying AS (
  SELECT *, sum(change) OVER (PARTITION BY trace ORDER BY step) AS all_open FROM changes
), by_barrier AS (
  SELECT trace, barrier_address, sum(copies) AS copies, sum(bytes) AS bytes, max(all_open) AS in_flight
  FROM flying
  WHERE is_copy
  GROUP BY trace, barrier_address
), stages AS (
  SELECT * FROM by_group
  UNION ALL
  SELECT trace, 'mbarrier' AS pipeline, row_number() OVER (PARTITION BY trace ORDER BY barrier_address) - 1 AS stage,
    barrier_address, copies, bytes, in_flight
  FROM by_barrier
)
SELECT trace, launch, kernel, s.* EXCLUDE (trace)
FROM stages s JOIN chosen USING (trace)
ORDER BY trace, pipeline, stage
