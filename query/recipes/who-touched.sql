-- The threads that read or wrote the byte at --param address=0x...
-- $address: a global address, or a shared or local one, which each block or thread has for itself.
-- $kernel = NULL: only the launches of this kernel.
SELECT trace, launch, kernel, block, thread, space, op, kind, file, line, count(*) AS times
FROM accesses
WHERE low_address <= $address AND high_address >= $address
  AND address <= $address AND address + size > $address AND ($kernel IS NULL OR kernel = $kernel)
GROUP BY trace, launch, kernel, block, thread, space, op, kind, file, line
ORDER BY trace, launch, block, thread, file, line, kind, op, space
