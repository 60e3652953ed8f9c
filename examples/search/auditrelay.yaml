# Makes the marketplace's ads searchable. `make demo-search` runs it.
source:   {url: "${DATABASE_URL}"}
kafka:    {brokers: "${KAFKA_BROKERS}"}
registry: {url: "${REGISTRY_URL}"}
http:     {listen: off}

entities:
  ad:
    table: ad
    where: status = 'active'  # a sold ad leaves the index
    children:
      prices: {table: ad_price, columns: [currency, amount]}
      tags:   {table: tag, through: ad_tag, columns: [name]}
    lookups:
      seller: {table: seller, columns: [name, city]}

sinks:
  search:
    topics: [ad]
    url: "${SEARCH_URL}"
    index: ads
