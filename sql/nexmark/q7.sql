-- Highest bid: the bids at the highest price of each 10 s.
WITH highest AS (
  SELECT window_end, max(price) AS price
  FROM TUMBLE(bid, date_time, INTERVAL '10' SECOND)
  GROUP BY window_start, window_end
)
SELECT b.auction, b.bidder, b.price, b.date_time, b.extra
FROM bid AS b JOIN highest AS h ON b.price = h.price
  AND b.date_time >= h.window_end - INTERVAL '10' SECOND AND b.date_time < h.window_end;
