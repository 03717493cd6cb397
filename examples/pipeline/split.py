"""A complete role: one result for each line of an order, which may be none."""

import json
import sys

for line in sys.stdin:
    record = json.loads(line)
    results = [{"value": item} for item in json.loads(record["value"])["items"]]
    print(json.dumps({"id": record["id"], "results": results}), flush=True)
