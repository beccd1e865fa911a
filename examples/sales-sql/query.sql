-- The two shops that sold the most in each hour, in euros at the rate of the time of each order.
WITH converted AS (
    SELECT o.shop, o.ts, o.amount * r.rate AS euros
    FROM orders o JOIN rates FOR SYSTEM_TIME AS OF o.ts AS r ON o.currency = r.currency
), hourly AS (
    SELECT shop, window_start, window_end, round(sum(euros), 2) AS euros
    FROM TABLE(TUMBLE(TABLE converted, DESCRIPTOR(ts), INTERVAL '1' HOUR))
    GROUP BY shop, window_start, window_end
)
SELECT window_start AS hour, place, shop, euros FROM (
    SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY euros DESC) AS place FROM hourly
) WHERE place <= 2
