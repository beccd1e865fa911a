-- Converts each bid's price from dollars to euros.
SELECT auction, bidder, price * 0.908 AS euros, date_time, extra
FROM bids
