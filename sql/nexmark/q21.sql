-- Channel id: the bids whose channel has an id, by its name or in its URL.
WITH identified AS (
  SELECT auction, bidder, price, channel,
    CASE lower(channel)
      WHEN 'search' THEN '0'
      WHEN 'social' THEN '1'
      WHEN 'email' THEN '2'
      WHEN 'direct' THEN '3'
      ELSE regexp_match(url, '(?:^|&)channel_id=([^&]*)')[1]
    END AS channel_id
  FROM bid
)
SELECT * FROM identified WHERE channel_id IS NOT NULL;
