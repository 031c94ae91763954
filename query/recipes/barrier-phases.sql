-- What one block did with each mbarrier, in order, and in which phase.
-- $kernel = NULL: the kernel.
-- $launch = NULL: the launch; by default the first that was recorded, of that kernel.
-- $block = 0: the block.
-- $first = 0: the lowest barrier's address.
-- $last = 0xffffffff: the highest.
-- An arrival or copy counts towards `phase`. A wait that passed saw `phase` complete: -1 if none had yet.
WITH chosen AS (
  SELECT l.trace, min(l.id) AS launch
  FROM launches l JOIN kernels k ON l.trace = k.trace AND l.kernel = k.id
  WHERE recorded AND ($launch IS NULL OR l.id = $launch) AND ($kernel IS NULL OR name = $kernel)
  GROUP BY l.trace
), kinds AS (
  SELECT trace, launch, warp, kind, row_number() OVER (PARTITION BY trace, warp ORDER BY event) AS warp_event
  FROM events JOIN chosen USING (trace, launch)
  WHERE launch BETWEEN (SELECT min(launch) FROM chosen) AND (SELECT max(launch) FROM chosen) AND block = $block
)
SELECT trace, launch, kernel, barrier_address, phase - CAST(role = 'wait' AS BIGINT) AS phase, warp, kind,
  bit_count(mask) AS lanes, file, line
FROM barrier_uses JOIN kinds USING (trace, launch, warp, warp_event)
WHERE launch BETWEEN (SELECT min(launch) FROM chosen) AND (SELECT max(launch) FROM chosen) AND block = $block
  AND barrier_address BETWEEN $first AND $last
ORDER BY trace, barrier_address, step
