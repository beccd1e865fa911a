-- Averages the winning prices in each category.
WITH winning AS (
  SELECT lot.id, lot.category, MAX(bid.price) AS price
  FROM auctions AS lot
  JOIN bids AS bid ON bid.auction = lot.id
  WHERE bid.date_time BETWEEN lot.date_time AND lot.expires
  GROUP BY lot.id, lot.category
)
SELECT category, AVG(price) AS average_price
FROM winning
GROUP BY category
