-- User sessions: how many bids a bidder makes before a pause of 10 s.
SELECT bidder, count(*) AS bids,
  SESSION_START(date_time, INTERVAL '10' SECOND) AS window_start,
  SESSION_END(date_time, INTERVAL '10' SECOND) AS window_end
FROM bid
GROUP BY bidder, SESSION(date_time, INTERVAL '10' SECOND);
