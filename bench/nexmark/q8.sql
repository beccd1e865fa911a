-- Finds the persons who opened an auction in the same 10 s in which they registered.
WITH newcomers AS (
  SELECT id, name, window_start, window_end
  FROM TABLE(TUMBLE(TABLE persons, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
  GROUP BY id, name, window_start, window_end
),
sellers AS (
  SELECT seller, window_start, window_end
  FROM TABLE(TUMBLE(TABLE auctions, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
  GROUP BY seller, window_start, window_end
)
SELECT newcomers.id, newcomers.name, newcomers.window_start
FROM newcomers
JOIN sellers
  ON sellers.seller = newcomers.id
  AND sellers.window_start = newcomers.window_start
  AND sellers.window_end = newcomers.window_end
