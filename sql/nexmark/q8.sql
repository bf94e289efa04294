-- New users: people who open an auction in the 10 s window in which they sign up.
WITH newcomers AS (
  SELECT DISTINCT window_start, window_end, id, name
  FROM TUMBLE(person, date_time, INTERVAL '10' SECOND)
), sellers AS (
  SELECT DISTINCT window_start, window_end, seller
  FROM TUMBLE(auction, date_time, INTERVAL '10' SECOND)
)
SELECT n.id, n.name, n.window_start
FROM newcomers AS n JOIN sellers AS s
  ON s.seller = n.id AND s.window_start = n.window_start AND s.window_end = n.window_end;
