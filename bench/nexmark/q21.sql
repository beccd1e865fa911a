-- Gives each bid a channel id, from the channel's name or else from the URL, and drops those that have none.
SELECT
  auction,
  bidder,
  price,
  channel,
  CASE LOWER(channel)
    WHEN 'apple' THEN '0'
    WHEN 'google' THEN '1'
    WHEN 'facebook' THEN '2'
    WHEN 'baidu' THEN '3'
    ELSE REGEXP_EXTRACT(url, '[?&]channel_id=([^&]*)', 1)
  END AS channel_id
FROM bids
WHERE LOWER(channel) IN ('apple', 'google', 'facebook', 'baidu')
  OR REGEXP_EXTRACT(url, '[?&]channel_id=([^&]*)', 1) IS NOT NULL
