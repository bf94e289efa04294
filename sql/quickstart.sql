-- Requests per host and minute, counted exactly once across a stop and a start.

CREATE TOPIC requests (
  at TIMESTAMP NOT NULL, host TEXT, status INT, millis INT,
  WATERMARK FOR at AS at - INTERVAL '5' SECOND
);
CREATE TOPIC per_minute (minute TIMESTAMP, host TEXT, requests BIGINT, errors BIGINT, slowest INT);

CREATE STREAMING QUERY traffic AS DO BEGIN
  INSERT INTO per_minute
  SELECT window_start, host, count(*), count(*) FILTER (WHERE status >= 500), max(millis)
  FROM TUMBLE(requests, at, INTERVAL '1' MINUTE)
  GROUP BY window_start, host;
END DO;

-- Three minutes of made-up requests, one each millisecond.
CREATE VIEW generated AS
SELECT to_timestamp_millis(1735732800000 + value) AS at,
       CASE WHEN value % 3 = 0 THEN 'api' ELSE 'www' END AS host,
       CASE WHEN value % 997 = 0 THEN 503 ELSE 200 END AS status,
       5 + value * 7919 % (400 + value / 1000) AS millis
FROM range(180000);

INSERT INTO requests SELECT * FROM generated WHERE at < '2025-01-01T12:01:30';
WAIT FOR STREAMING QUERY traffic;

-- Stop in the middle of the second minute. The checkpoint holds its counts so far.
ALTER STREAMING QUERY traffic SET (RUN = FALSE);
INSERT INTO requests SELECT * FROM generated WHERE at >= '2025-01-01T12:01:30';
ALTER STREAMING QUERY traffic SET (RUN = TRUE);

-- Sealing ends the input, which closes the last window.
ALTER TOPIC requests SET (sealed = TRUE);
WAIT FOR STREAMING QUERY traffic;

SELECT * FROM per_minute ORDER BY minute, host;
SELECT Path, Status, InputRows, OutputRows, LateRows, LagRows FROM `.sys/streaming_queries`;
