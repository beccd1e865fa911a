-- Sums up each auction's bids for each day.
-- Flink's AVG of integers is an integer, and the cast makes Tidemill's the same.
SELECT
  auction,
  DATE_FORMAT(date_time, 'yyyy-MM-dd') AS bid_day,
  COUNT(*) AS bid_count,
  COUNT(*) FILTER (WHERE price < 10000) AS low_bid_count,
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bid_count,
  COUNT(*) FILTER (WHERE price >= 1000000) AS high_bid_count,
  MIN(price) AS lowest_price,
  MAX(price) AS highest_price,
  CAST(AVG(price) AS BIGINT) AS average_price,
  SUM(price) AS total_price
FROM bids
GROUP BY auction, DATE_FORMAT(date_time, 'yyyy-MM-dd')
