-- Calculation: bids in a range of prices, with the time of day and a count of the letter c.
SELECT auction, bidder, 0.908 * price AS price,
  CASE
    WHEN extract(HOUR FROM date_time) BETWEEN 8 AND 18 THEN 'day'
    WHEN extract(HOUR FROM date_time) NOT BETWEEN 7 AND 19 THEN 'night'
    ELSE 'other'
  END AS time_of_day,
  date_time, extra, length(extra) - length(replace(extra, 'c', '')) AS c_count
FROM bid
WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;
