-- Winning bids: each auction with its highest bid, the earliest on a tie.
WITH ranked AS (
  SELECT a.*, b.bidder, b.price, b.date_time AS bid_time, b.extra AS bid_extra,
    row_number() OVER (
      PARTITION BY a.id ORDER BY b.price DESC, b.date_time, b.bidder, b.extra
    ) AS place
  FROM auction AS a
  JOIN bid AS b ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.expires
)
SELECT id, item_name, description, initial_bid, reserve, date_time, expires, seller, category,
  extra, bidder, price, bid_time, bid_extra
FROM ranked WHERE place = 1;
