-- Log to file system: every bid, with the day and minute that it is filed under.
SELECT auction, bidder, price, date_time, extra,
  to_char(date_time, '%Y-%m-%d') AS bid_day, to_char(date_time, '%H:%M') AS bid_minute
FROM bid;
