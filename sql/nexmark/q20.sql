-- Expand bid with auction: every bid in category 10, with its auction.
SELECT b.*, a.item_name, a.description, a.initial_bid, a.reserve, a.date_time AS opened, a.expires,
  a.seller, a.category, a.extra AS auction_extra
FROM bid AS b JOIN auction AS a ON a.id = b.auction
WHERE a.category = 10;
