-- Keeps each auction's ten highest bids, with their places.
WITH ranked AS (
  SELECT
    auction, bidder, price, channel, url, date_time, extra,
    ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, extra) AS place
  FROM bids
)
SELECT auction, bidder, price, channel, url, date_time, extra, place
FROM ranked
WHERE place <= 10
