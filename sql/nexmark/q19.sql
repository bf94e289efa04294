-- Top-10 prices: the ten highest bids on each auction, the earlier first on a tie.
WITH ranked AS (
  SELECT *, row_number() OVER (
    PARTITION BY auction ORDER BY price DESC, date_time, bidder, extra
  ) AS place
  FROM bid
)
SELECT * FROM ranked WHERE place <= 10;
