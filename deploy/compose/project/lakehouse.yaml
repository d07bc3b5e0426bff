# yaml-language-server: $schema=../../lakehouse.schema.json
lake:
  location: s3://lake/warehouse
  catalog:
    type: sql
    uri: postgresql+psycopg://lakehouse:${DATABASE_PASSWORD}@postgres:5432/catalog
  storage:
    s3.endpoint: http://s3:8333
  cache: /var/lib/lakehouse/cache
connections:
  shop_db: postgresql://lakehouse:${DATABASE_PASSWORD}@postgres:5432/shop
onboardings:
  shop:
    description: The sample shop
    source: shop_db
    include: ["public.%"]
