-- The instructions that ran most often.
-- $kernel = NULL: only the instructions of this kernel.
-- $top = 20: how many to show.
WITH by_site AS (
  SELECT trace, site, kind, count(*) AS events, sum(bit_count(mask)) AS lanes
  FROM events
  GROUP BY trace, site, kind
)
SELECT b.trace, site, name AS kernel, file, line, kind, events, lanes
FROM by_site b
  JOIN sites s ON b.trace = s.trace AND b.site = s.id
  JOIN kernels k ON b.trace = k.trace AND s.kernel = k.id
WHERE $kernel IS NULL OR name = $kernel
ORDER BY events DESC, trace, site, kind
LIMIT $top
