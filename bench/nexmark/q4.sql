-- Averages the winning prices in each category.
-- Flink's AVG of integers is an integer, and the cast makes Tidemill's the same.
WITH winning AS (
  SELECT lot.id, lot.category, MAX(bid.price) AS price
  FROM auctions AS lot
  JOIN bids AS bid ON bid.auction = lot.id
  WHERE bid.date_time BETWEEN lot.date_time AND lot.expires
  GROUP BY lot.id, lot.category
)
SELECT category, CAST(AVG(price) AS BIGINT) AS average_price
FROM winning
GROUP BY category
