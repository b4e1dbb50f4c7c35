<?php
// Uses phpredis as applications do, and prints what it returns.
//
// usage: tour.php PORT

function connect(): Redis
{
    $client = new Redis();
    $client->connect('127.0.0.1', (int) $GLOBALS['argv'][1]);
    $client->auth(['app', 'secret']);
    $client->select(2);
    return $client;
}

function show(...$values): void
{
    echo json_encode($values, JSON_THROW_ON_ERROR), "\n";
}

[$client, $rival] = [connect(), connect()];
show($client->hMSet('ad:plain', ['a' => 1, 'b' => "é\r\n"]), $client->hIncrByFloat('ad:plain', 'a', 0.5));
show($client->hGetAll('ad:plain'), $client->get('missing'));
show($rival->client('setname', 'rival'), $rival->client('getname'));

$pipeline = $client->pipeline();
for ($count = 0; $count < 500; $count++) {
    $pipeline->hIncrBy('ad:pipelined', 'n', 1);
}
show($pipeline->exec());

show($client->multi()->hSet('ad:queued', 'a', 1)->set('ad:text', 'x')->hSet('ad:text', 'a', 1)->exec());
show($client->getLastError());

foreach ([true, false] as $isDisturbed) {
    $client->watch('ad:watched');
    if ($isDisturbed) {
        $rival->hSet('ad:watched', 'a', 'rival');
    }
    show($client->multi()->hSet('ad:watched', 'a', 'mine')->exec());
}

show($client->evalSha($client->script('load', 'return {KEYS[1], ARGV[1]}'), ['k', 7], 1));
show($client->rPush('jobs', 'one'), $client->blPop(['jobs'], 0));

// subscribe() never returns, so the message could not be published from this process.
show($client->rawCommand('SUBSCRIBE', 'news'), $rival->publish('news', 'goodbye'), $client->rawCommand('PING'));
