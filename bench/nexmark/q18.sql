-- Keeps each bidder's last bid for each auction.
WITH ranked AS (
  SELECT
    auction, bidder, price, channel, url, date_time, extra,
    ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC, extra) AS place
  FROM bids
)
SELECT auction, bidder, price, channel, url, date_time, extra
FROM ranked
WHERE place = 1
