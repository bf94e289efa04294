-- Processing-time windows: how many bids arrive from each bidder in each 10 s.
WITH arrivals AS (SELECT bidder, PROCTIME() AS arrived FROM bid)
SELECT bidder, count(*) AS bids, window_start, window_end
FROM TUMBLE(arrivals, arrived, INTERVAL '10' SECOND)
GROUP BY bidder, window_start, window_end;
