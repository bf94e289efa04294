-- Average price per category: the mean of the winning bids.
WITH sales AS (
  SELECT a.id, a.category, max(b.price) AS price
  FROM auction AS a
  JOIN bid AS b ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.expires
  GROUP BY a.id, a.category
)
SELECT category, avg(price) AS avg_price FROM sales GROUP BY category;
