"""Uses redis-py as applications do, and prints what it returns.

usage: tour.py PORT PROTOCOL
"""

import sys

import redis

port, protocol = map(int, sys.argv[1:])


def connect(**options):
    return redis.Redis(
        host="127.0.0.1",
        port=port,
        protocol=protocol,
        db=2,
        username="app",
        password="secret",
        socket_timeout=60,
        **options,
    )


client, rival = connect(), connect(client_name="rival")
print(client.hset("ad:plain", mapping={"a": 1, "b": b"\xff\r\n"}), client.hincrbyfloat("ad:plain", "a", 0.5))
print(client.hgetall("ad:plain"), client.get("missing"), rival.client_getname())

pipeline = client.pipeline(transaction=False)
for _ in range(500):
    pipeline.hincrby("ad:pipelined", "n")
print(pipeline.execute())

transaction = client.pipeline().hset("ad:queued", "a", 1).set("ad:text", "x").hset("ad:text", "a", 1)
print(transaction.execute(raise_on_error=False))

for is_disturbed in (True, False):
    with client.pipeline() as watching:
        watching.watch("ad:watched")
        if is_disturbed:
            rival.hset("ad:watched", "a", "rival")
        watching.multi()
        try:
            print(watching.hset("ad:watched", "a", "mine").execute())
        except redis.WatchError as error:
            print(error)

print(client.register_script("return {KEYS[1], ARGV[1]}")(keys=["k"], args=[7]))
print(client.rpush("jobs", "one"), client.blpop("jobs"), client.blpop("jobs", timeout=0.01))
print(sorted(client.scan_iter("ad:*")))

with client.pubsub() as subscriber:
    subscriber.subscribe("news")
    print(subscriber.get_message(timeout=60), rival.publish("news", "goodbye"), subscriber.get_message(timeout=60))
