-- Every 2 s, finds the auctions that had the most bids in the last 10 s.
WITH counted AS (
  SELECT auction, window_start, window_end, COUNT(*) AS bid_count
  FROM TABLE(HOP(TABLE bids, DESCRIPTOR(date_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
  GROUP BY auction, window_start, window_end
),
busiest AS (
  SELECT window_start, window_end, MAX(bid_count) AS bid_count
  FROM counted
  GROUP BY window_start, window_end
)
SELECT counted.auction, counted.bid_count
FROM counted
JOIN busiest
  ON counted.window_start = busiest.window_start
  AND counted.window_end = busiest.window_end
  AND counted.bid_count >= busiest.bid_count
