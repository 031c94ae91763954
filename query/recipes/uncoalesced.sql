-- Source lines whose global requests touch more 32-byte sectors than their bytes need, the costliest first.
-- $kernel = NULL: only the launches of this kernel.
-- `ideal` is the sectors that each request's bytes would fill if they were adjacent and aligned.
WITH by_site AS (
  SELECT trace, site, count(*) AS made, sum(sectors) AS touched, sum((bytes + 31) // 32) AS needed
  FROM requests
  WHERE space = 'global' AND ($kernel IS NULL OR kernel = $kernel)
  GROUP BY trace, site
)
SELECT b.trace, name AS kernel, file, line, sum(made) AS requests, sum(touched) AS sectors, sum(needed) AS ideal,
  sectors - ideal AS excess
FROM by_site b
  JOIN sites s ON b.trace = s.trace AND b.site = s.id
  JOIN kernels k ON b.trace = k.trace AND s.kernel = k.id
GROUP BY b.trace, name, file, line
HAVING excess > 0
ORDER BY excess DESC, trace, kernel, file, line
