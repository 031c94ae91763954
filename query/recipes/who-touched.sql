-- The threads, copies and memsets that read or wrote the byte at --param address=0x...
-- $address: a global address, or a shared or local one, which each block or thread has for itself.
-- $kernel = NULL: only the launches of this kernel, and no copies or memsets.
-- `seq` is the launch's, copy's or memset's place in the host's order.
WITH by_threads AS (
  SELECT trace, launch, kernel, block, thread, space, op, kind, file, line, sum(1 + coalesce(repeats, 0)) AS times
  FROM accesses
  WHERE low_address <= $address AND high_address >= $address
    AND address <= $address AND address + size > $address AND ($kernel IS NULL OR kernel = $kernel)
  GROUP BY ALL
)
SELECT t.trace, process, seq, t.* EXCLUDE (trace), nvtx, test
FROM by_threads t JOIN launches l ON t.trace = l.trace AND t.launch = l.id
UNION ALL
SELECT h.trace, process, seq, NULL, NULL, NULL, NULL, 'global', op, kind, file, line, 1, nvtx, test
FROM host_accesses h LEFT JOIN (
  SELECT DISTINCT ON (trace, stack) trace, stack, file, line FROM stacks
  WHERE line > 0 AND file NOT LIKE '%-packages/%' ORDER BY trace, stack, depth
) s USING (trace, stack)
WHERE address <= $address AND address + size > $address AND $kernel IS NULL
ORDER BY trace, process, seq, block, thread, file, line, kind, op, space
