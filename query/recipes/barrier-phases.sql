-- What one block did with each mbarrier, in order, and in which phase.
-- $launch = 0: the launch.
-- $block = 0: the block.
-- $first = 0: the lowest barrier's address.
-- $last = 0xffffffff: the highest.
-- An arrival or copy counts towards `phase`. A wait that passed saw `phase` complete: -1 if none had yet.
-- Phases are counted from the parity that the hardware reported, so `phase` is null for another block's barrier.
WITH used AS (
  SELECT trace, warp, kind, site, bit_count(mask) AS lanes,
    part * 0x100000000 + "order" AS step,
    coalesce(barrier, address) AS barrier_address,
    CASE WHEN (flags & 4) > 0 AND kind <> 'mbarrier_wait_failed' THEN (flags & 8) // 8 END AS odd
  FROM events
  WHERE launch = $launch AND block = $block AND kind <> 'mbarrier_copy_notice'
    AND (kind LIKE 'mbarrier%' OR kind = 'copy_async_arrive' OR (barrier IS NOT NULL AND kind NOT LIKE 'barrier%'))
), lives AS (
  SELECT *, sum(kind = 'mbarrier_init') OVER (PARTITION BY trace, barrier_address ORDER BY step) AS life
  FROM used
  WHERE barrier_address BETWEEN $first AND $last
), seen AS (
  SELECT *, max(step * 2 + odd) OVER (PARTITION BY trace, barrier_address, life ORDER BY step) % 2 AS parity
  FROM lives
), flips AS (
  SELECT *, coalesce(parity, 0) <> coalesce(lag(parity) OVER (PARTITION BY trace, barrier_address, life ORDER BY step), 0)
    AND kind <> 'mbarrier_init' AS flipped
  FROM seen
), phases AS (
  SELECT *, sum(flipped) OVER (PARTITION BY trace, barrier_address, life ORDER BY step) AS completed
  FROM flips
)
SELECT p.trace, barrier_address,
  CASE WHEN parity IS NOT NULL OR life > 0 THEN completed - CAST(kind = 'mbarrier_wait' AS BIGINT) END AS phase,
  warp, kind, lanes, file, line
FROM phases p JOIN sites s ON p.trace = s.trace AND p.site = s.id
ORDER BY trace, barrier_address, step
