-- DuckDB answers each of these on datasets/workloads/train. We must give its answer, or refuse. One query a line.

SELECT id, count(DISTINCT kernel) OVER (ORDER BY id) FROM launches;
SELECT id FROM launches WHERE id > ALL (SELECT id FROM kernels);
SELECT id FROM launches WHERE id = ANY (SELECT id FROM kernels);
SELECT kind, count(*) FROM events GROUP BY ROLLUP (kind);
SELECT id, sum(id) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW) FROM launches;
SELECT ~(size - 1) FROM events WHERE size > 0;
SELECT count(*) FROM launches WHERE recorded = 'true';
SELECT count(*) FROM launches WHERE grid_x / 2 > '1.5';
SELECT 1 = '1', '10' < 9;
SELECT a.id FROM launches a ASOF JOIN kernels b ON a.id >= b.id;
SELECT count(*) FROM launches ASOF JOIN kernels USING (id);
SELECT count(*) FROM launches POSITIONAL JOIN kernels;
SELECT id FROM launches ORDER BY id LIMIT 10%;
SELECT regexp_replace(name, '([A-Z])', '_\1', 'g'), hex(result), name SIMILAR TO 'cu.*' FROM api_calls;
SELECT printf('%x', id), format('{}', id), lpad(nvtx, 3, 'x') FROM launches;
SELECT 2 ** 3;
