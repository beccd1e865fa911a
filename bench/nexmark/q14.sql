-- Keeps the bids in a range of prices, and computes columns from their times and text.
SELECT
  auction,
  bidder,
  price * 0.908 AS euros,
  CASE
    WHEN HOUR(date_time) BETWEEN 8 AND 18 THEN 'day'
    WHEN HOUR(date_time) <= 6 OR HOUR(date_time) >= 20 THEN 'night'
    ELSE 'twilight'
  END AS part_of_day,
  date_time,
  extra,
  CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS c_count
FROM bids
WHERE price * 0.908 > 1000000 AND price * 0.908 < 50000000
