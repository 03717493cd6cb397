"""A role that names a destination for some results, and refuses some records."""

import json
import sys

PRICES = {"tea": 4, "pot": 30, "samovar": 900}

for line in sys.stdin:
    record = json.loads(line)
    item = json.loads(record["value"])
    answer = {"id": record["id"]}
    if item["name"] in PRICES:
        total = PRICES[item["name"]] * item["count"]
        answer["value"] = {**item, "total": total}
        if total > 500:
            answer["to"] = "review"
    else:
        answer["error"] = f"no price for {item['name']}"
    print(json.dumps(answer), flush=True)
