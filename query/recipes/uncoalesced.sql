-- Source lines whose global requests touch more 32-byte sectors than their bytes need, the costliest first.
-- `ideal` is the sectors that each request's bytes would fill if they were adjacent and aligned.
WITH by_site AS (
  SELECT trace, site, count(*) AS made, sum(sectors) AS touched, sum((bytes + 31) // 32) AS needed
  FROM requests
  WHERE space = 'global'
  GROUP BY trace, site
), by_line AS (
  SELECT b.trace, file, line, sum(made) AS requests, sum(touched) AS sectors, sum(needed) AS ideal
  FROM by_site b JOIN sites s ON b.trace = s.trace AND b.site = s.id
  GROUP BY b.trace, file, line
)
SELECT trace, file, line, requests, sectors, ideal, sectors - ideal AS excess
FROM by_line
WHERE sectors > ideal
ORDER BY excess DESC, trace, file, line
