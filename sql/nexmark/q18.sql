-- Last bid: each bidder's latest bid on each auction, the highest on a tie.
WITH ranked AS (
  SELECT *, row_number() OVER (
    PARTITION BY bidder, auction ORDER BY date_time DESC, price DESC, extra
  ) AS place
  FROM bid
)
SELECT auction, bidder, price, channel, url, date_time, extra FROM ranked WHERE place = 1;
