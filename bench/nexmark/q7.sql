-- Finds the highest bids of each 10 s.
WITH highest AS (
  SELECT window_end AS closed_at, MAX(price) AS price
  FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end
)
SELECT bid.auction, bid.bidder, bid.price, bid.date_time, bid.extra
FROM bids AS bid
JOIN highest ON highest.price = bid.price
WHERE bid.date_time >= highest.closed_at - INTERVAL '10' SECOND AND bid.date_time < highest.closed_at
