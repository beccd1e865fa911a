-- What each shop took in each hour.
SELECT shop, window_start, count(*) AS orders, sum(amount) AS total, count(DISTINCT buyer) AS buyers
FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' HOUR))
WHERE status = 'paid'
GROUP BY shop, window_start, window_end
