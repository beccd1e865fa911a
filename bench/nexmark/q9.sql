-- Finds each auction's winning bid: the highest while it was open, and the earliest of those.
WITH ranked AS (
  SELECT
    lot.id, lot.item_name, lot.description, lot.initial_bid, lot.reserve, lot.date_time, lot.expires,
    lot.seller, lot.category, lot.extra,
    bid.auction, bid.bidder, bid.price, bid.date_time AS bid_time, bid.extra AS bid_extra,
    ROW_NUMBER() OVER (PARTITION BY lot.id ORDER BY bid.price DESC, bid.date_time, bid.extra) AS place
  FROM auctions AS lot
  JOIN bids AS bid ON bid.auction = lot.id
  WHERE bid.date_time BETWEEN lot.date_time AND lot.expires
)
SELECT
  id, item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra,
  auction, bidder, price, bid_time, bid_extra
FROM ranked
WHERE place = 1
