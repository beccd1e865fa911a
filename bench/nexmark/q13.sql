-- Adds a label to each bid, from a small table that does not change.
SELECT bid.auction, bid.bidder, bid.price, bid.date_time, side.caption
FROM bids AS bid
JOIN labels FOR SYSTEM_TIME AS OF bid.p_time AS side ON side.id = MOD(bid.auction, 10000)
