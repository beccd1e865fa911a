-- Finds who sells in one category from three states.
SELECT seller.name, seller.city, seller.state, lot.id AS auction
FROM auctions AS lot
JOIN persons AS seller ON seller.id = lot.seller
WHERE lot.category = 10 AND seller.state IN ('ca', 'id', 'or')
