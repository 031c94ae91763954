-- The bytes that the host's copies moved, by direction and stream.
SELECT trace, process, direction, stream, count(*) AS copies, sum(size) AS bytes
FROM memcpys
GROUP BY trace, process, direction, stream
ORDER BY bytes DESC, trace, process, direction, stream
