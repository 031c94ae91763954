-- The view `accesses`, for DuckDB. First: SET VARIABLE trace = 'run-7';
CREATE OR REPLACE MACRO stored(name) AS TABLE FROM read_parquet(getvariable('trace') || '/' || name || '/*.parquet');

CREATE OR REPLACE VIEW accesses AS
WITH operands(kinds, space, op, source) AS (VALUES
  (['global_load'], 'global', 'read', false),
  (['global_store', 'bulk_store'], 'global', 'write', false),
  (['global_atomic', 'bulk_reduce'], 'global', 'atomic', false),
  (['shared_load', 'remote_load', 'matrix_load'], 'shared', 'read', false),
  (['shared_store', 'remote_store', 'matrix_store', 'async_store', 'shared_fill', 'copy_async', 'bulk_load',
    'bulk_copy_shared'], 'shared', 'write', false),
  (['shared_atomic', 'remote_atomic', 'async_reduce', 'bulk_reduce_shared'], 'shared', 'atomic', false),
  (['local_load'], 'local', 'read', false),
  (['local_store'], 'local', 'write', false),
  (['copy_async', 'bulk_load'], 'global', 'read', true),
  (['bulk_store', 'bulk_reduce', 'bulk_copy_shared', 'bulk_reduce_shared'], 'shared', 'read', true)
), requests AS (
  SELECT launch, block, warp, kind, space, op, site,
    if(source, address2, address) AS base,
    if(source, pattern2, pattern) AS pattern,
    size::BIGINT - if(source AND kind = 'copy_async', value, 0) AS size,
    if(kind LIKE 'bulk%', mask & -mask::BIGINT, mask) AS mask
  FROM stored('events') JOIN (SELECT unnest(kinds) AS kind, space, op, source FROM operands) USING (kind)
)
SELECT r.launch, k.name AS kernel, block, warp, lane, warp * 32 + lane AS thread, kind, space, op,
  (base + coalesce(offsets[lane + 1], 0))::UBIGINT AS address, r.size, site, file, line
FROM requests r
  LEFT JOIN stored('patterns') p ON r.pattern = p.id
  JOIN stored('launches') l ON r.launch = l.id
  JOIN stored('kernels') k ON l.kernel = k.id
  JOIN stored('sites') s ON r.site = s.id
  CROSS JOIN range(32) lanes(lane)
WHERE (mask >> lane) & 1 = 1 AND r.size > 0 AND base IS NOT NULL;
