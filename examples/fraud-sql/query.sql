-- Each payment that is its card's fifth, or more, within a minute.
SELECT card.id AS card, ts, count(*) OVER minute AS payments, sum(cents) OVER minute AS cents
FROM payments
WINDOW minute AS (PARTITION BY card.id ORDER BY ts RANGE INTERVAL '1' MINUTE PRECEDING)
QUALIFY count(*) OVER minute > 4
