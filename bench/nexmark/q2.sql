-- Keeps the bids for one auction in every 123.
SELECT auction, price
FROM bids
WHERE MOD(auction, 123) = 0
