-- Adds its auction's details to each bid in one category.
SELECT
  bid.auction, bid.bidder, bid.price, bid.channel, bid.url, bid.date_time, bid.extra,
  lot.item_name, lot.description, lot.initial_bid, lot.reserve, lot.date_time AS opened_at, lot.expires,
  lot.seller, lot.category, lot.extra AS auction_extra
FROM bids AS bid
JOIN auctions AS lot ON lot.id = bid.auction
WHERE lot.category = 10
