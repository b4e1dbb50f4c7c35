"""A legacy application that knows nothing of TTLs or of Lapse.

usage: ad_server.py PORT show AD USER | ad_server.py PORT retire AD
"""

import sys

import redis

port, action, ad, *users = sys.argv[1:]
client = redis.Redis(host="127.0.0.1", port=int(port))

if action == "show":
    print([client.hset(key, users[0], 1) for key in (f"xxx:{ad}", f"xxx:{ad}:20220315")])
else:
    client.publish("ad:offline", ad)
