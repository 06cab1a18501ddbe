"""Redis, nginx and PostgreSQL, recorded under load."""

import subprocess
from pathlib import Path

import pytest
from support.commands import covtrace, wait_until
from support.coverage import read_coverage
from support.servers import Nginx, Postgres, Redis, connect
from support.targets import changed_bytes, children_of, has_stubs

pytestmark = pytest.mark.root

# Each is handled by the function named after it, such as hsetCommand.
REDIS_COMMANDS = (
    "set s 10; get s; append s 0; strlen s; incr s; decr s; incrby s 2; decrby s 2; getset s 5; "
    "setrange s 0 7; getrange s 0 1; setnx t 1; mset u 1; mget s t; getdel u; exists s; type s; "
    "expire t 99; ttl t; persist t; rename t v; del v; lpush l a; rpush l b; llen l; lindex l 0; "
    "lrange l 0 1; lset l 0 c; lpop l; rpop l; sadd e a; scard e; sismember e a; srem e a; "
    "hset h a 1; hget h a; hlen h; hkeys h; hvals h; hdel h a; zadd z 1 a; zcard z; zscore z a; "
    "zrank z a; zrem z a; setbit b 7 1; getbit b 7; bitcount b; dbsize; ping"
).split("; ")


def test_redis_shows_the_commands_that_came_after_the_attach(spawn, attach):
    redis = Redis(spawn)
    redis.send("sadd early member")
    load = redis.load(300000)
    recording = attach(redis.pid)
    redis.send("lpush later element")
    redis.send("get key")
    recording.stop()
    redis.result(load)
    assert redis.send("llen later") == ":1"
    assert changed_bytes(redis.pid) == 0

    functions = read_coverage().functions
    expected = {"lpush": True, "get": True, "sadd": False, "llen": False, "zadd": False}
    assert {name: functions[f"{name}Command"] for name in expected} == expected
    covtrace("report", "--format", "lcov", "-o", "redis.info")
    subprocess.run(["genhtml", "--quiet", "-o", "site", "redis.info"], check=True)
    assert Path("site/index.html").exists()


def test_each_redis_command_gets_its_own_span(spawn, attach):
    redis = Redis(spawn)
    recording = attach(redis.pid)
    names = [command.split()[0] for command in REDIS_COMMANDS]
    assert len(set(names)) == 50
    for name, command in zip(names, REDIS_COMMANDS, strict=True):
        covtrace("ctl", "-p", redis.pid, "mark", name)
        redis.send(command)
    recording.stop()

    for name in names:
        functions = read_coverage("covtrace.db", "--test", name).functions
        assert [other for other in names if functions[f"{other}Command"]] == [name]
    source = (redis.program.parent / "t_list.c").read_text().splitlines()
    line = 1 + next(n for n, text in enumerate(source) if "listTypePush(lobj,c->argv[j]" in text)
    assert covtrace("report", "--who", f"t_list.c:{line}").stdout.split() == ["lpush", "rpush"]


def test_redis_gets_stubs_for_its_hot_branches(spawn, attach):
    redis = Redis(spawn)
    recording = attach(redis.pid, "--branches")
    assert redis.result(redis.load(30000))[0] > 0 and has_stubs(redis.pid)
    recording.stop()
    assert changed_bytes(redis.pid) == 0 and redis.send("ping") == "+PONG"


def test_nginx_is_recorded_across_a_reload(spawn, attach, open_folder):
    nginx = Nginx(spawn)
    wait_until(lambda: len(children_of(nginx.pid)) == 2, "the workers")
    workers = set(children_of(nginx.pid))
    # A reload closes idle connections under a client's feet, traced or not, so none is kept.
    load = nginx.load(4, "-H", "Connection: close")
    recording = attach(nginx.pid)
    nginx.reload()
    wait_until(lambda: not workers & set(children_of(nginx.pid)), "the new workers")
    with connect(nginx.port) as client:
        client.sendall(b"GET /index.html HTTP/1.0\r\nRange: bytes=1-2\r\n\r\n")
        assert b" 206 " in client.recv(100)
    summary = recording.stop()
    assert nginx.result(load) > 0 and "could not be held" not in summary
    assert [changed_bytes(pid) for pid in [nginx.pid, *children_of(nginx.pid)]] == [0] * 3

    functions = read_coverage().functions
    for name in ("ngx_init_cycle", "ngx_worker_process_init", "ngx_worker_process_exit"):
        assert functions[name], name
    assert functions["ngx_http_range_singlepart_body"]
    assert functions["ngx_http_proxy_handler"] is False


def test_postgresql_is_recorded_with_a_fork_for_each_connection(spawn, attach, open_folder):
    postgres = Postgres(spawn, "-O0")  # it builds in a third of the time
    early = postgres.load(5, "--connect")
    recording = attach(postgres.pid)
    load = postgres.load(1, "--connect")
    postgres.query("do $$ begin perform factorial(5); end $$")
    assert postgres.result(early)[0] > 0 and postgres.result(load)[0] > 0
    assert "could not be held" not in recording.stop()
    assert changed_bytes(postgres.pid) == 0
    assert postgres.query("select cbrt(8)") == "2"

    functions = read_coverage().functions
    for name in ("InitPostgres", "ExecIndexScan", "numeric_fac", "plpgsql_inline_handler"):
        assert functions[name], name
    assert functions["dcbrt"] is False
