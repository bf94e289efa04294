-- Auction statistics: each auction's bids and prices on each day.
SELECT auction, CAST(date_time AS DATE) AS bid_day,
  count(*) AS bids,
  count(*) FILTER (WHERE price < 10000) AS low_bids,
  count(*) FILTER (WHERE price BETWEEN 10000 AND 999999) AS mid_bids,
  count(*) FILTER (WHERE price >= 1000000) AS high_bids,
  min(price) AS min_price, max(price) AS max_price, avg(price) AS avg_price, sum(price) AS sum_price
FROM bid
GROUP BY auction, CAST(date_time AS DATE);
