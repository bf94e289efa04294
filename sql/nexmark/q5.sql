-- Hot items: every 2 s, the auctions with the most bids in the last 10 s.
WITH counts AS (
  SELECT window_start, window_end, auction, count(*) AS bids
  FROM HOP(bid, date_time, INTERVAL '2' SECOND, INTERVAL '10' SECOND)
  GROUP BY window_start, window_end, auction
), ranked AS (
  SELECT *, rank() OVER (PARTITION BY window_start, window_end ORDER BY bids DESC) AS place
  FROM counts
)
SELECT window_start, auction, bids FROM ranked WHERE place = 1;
