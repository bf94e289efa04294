-- Bounded side input join: every bid, with a label from a table.
SELECT b.auction, b.bidder, b.price, b.date_time, s.label
FROM bid AS b JOIN side_input AS s ON s.id = MOD(b.auction, 10000);
