-- Passes each bid through, which measures reading and writing alone.
SELECT auction, bidder, price, date_time, extra
FROM bids
