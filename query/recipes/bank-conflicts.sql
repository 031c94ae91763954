-- Source lines whose shared-memory requests have bank conflicts, the costliest first.
-- $kernel = NULL: only the launches of this kernel.
-- `conflicts` counts extra passes, and `worst` is the most for one request: 31 for a 32-way conflict.
WITH by_site AS (
  SELECT trace, site, count(*) AS made, sum(conflicts) AS extra, max(conflicts) AS most
  FROM requests
  WHERE space = 'shared' AND ($kernel IS NULL OR kernel = $kernel)
  GROUP BY trace, site
)
SELECT b.trace, name AS kernel, file, line, sum(made) AS requests, sum(extra) AS conflicts, max(most) AS worst
FROM by_site b
  JOIN sites s ON b.trace = s.trace AND b.site = s.id
  JOIN kernels k ON b.trace = k.trace AND s.kernel = k.id
GROUP BY b.trace, name, file, line
HAVING worst > 0
ORDER BY conflicts DESC, trace, kernel, file, line
