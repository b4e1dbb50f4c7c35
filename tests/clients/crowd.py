"""Opens connections with redis-py's defaults, and prints how many the server has.

usage: crowd.py PORT COUNT
"""

import sys

import redis

port, count = map(int, sys.argv[1:])
clients = [redis.Redis(host="127.0.0.1", port=port) for _ in range(count)]
for client in clients:
    client.ping()
print(clients[0].info("clients")["connected_clients"])
