"""A role that reads Kafka itself. It is given a cluster's id, and looks up the rest."""

import json
import os
from urllib.request import Request, urlopen

request = Request(f"{os.environ['PIPELINE_URL']}/clusters/{os.environ['PIPELINE_CLUSTER']}")
if token := os.environ.get("PIPELINE_TOKEN"):
    request.add_header("Authorization", f"Bearer {token}")
with urlopen(request, timeout=10) as response:
    cluster = json.load(response)

# Any consumer will do, if it starts from the earliest offset and commits.
options = ["-u", "-b", ",".join(cluster["brokers"]), "-X", "auto.offset.reset=earliest"]
os.execvp("kcat", ["kcat", *options, "-G", cluster["group"], cluster["topic"]])
