-- Average selling price by seller: at each sale, the mean of the seller's last 10.
WITH sales AS (
  SELECT a.id, a.seller, a.expires, max(b.price) AS price
  FROM auction AS a
  JOIN bid AS b ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.expires
  GROUP BY a.id, a.seller, a.expires
)
SELECT seller, id AS auction, avg(price) OVER (
  PARTITION BY seller ORDER BY expires, id ROWS BETWEEN 9 PRECEDING AND CURRENT ROW
) AS avg_price
FROM sales;
