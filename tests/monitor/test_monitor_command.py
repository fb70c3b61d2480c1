import json
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import ProxyHandler, build_opener

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prometheus_client.parser import text_string_to_metric_families
from traffic import DAY, positives, traffic, unlabelled

import rocstream as rs

COMMAND = [sys.executable, "-m", "rocstream", "monitor", "m.db"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("scores", "labels"):
        (tmp_path / name).mkdir()
    rs.evaluate_stream(traffic(1, 50_000, seed=9)).save("reference.rocstream")
    return tmp_path


def run(arguments):
    return subprocess.run(COMMAND + arguments.split(), capture_output=True, text=True, check=False)


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(ask):
    for _ in range(1200):
        with suppress(OSError):
            if answer := ask():
                return answer
        time.sleep(0.1)
    pytest.fail("It never happened.")


def test_an_alert_sets_the_exit_status_once(site):
    pq.write_table(traffic(2, 5000, shift=2), "scores/a.parquet")
    first = run("scores --thresholds 0.3,0.5 --reference reference.rocstream --metrics-file m.prom")
    assert (first.returncode, first.stderr) == (1, "")
    assert "ALERT 2024-03-01 00:00 UTC  Scores have drifted since" in first.stdout
    families = text_string_to_metric_families((site / "m.prom").read_text())
    samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert samples["rocstream_open_alerts", "m", "psi"] == 1
    assert samples["rocstream_flag_rate", "m", "0.3"] > samples["rocstream_flag_rate", "m", "0.5"]

    second = run("scores --reference reference.rocstream --export windows.parquet")
    assert (second.returncode, "ALERT" in second.stdout) == (0, False)
    assert pq.read_table("windows.parquet")["volume"].to_pylist() == [5000, 5000]

    (site / "scores" / "b.csv").write_text("time,score\nsoon,0.5\n")
    third = run("scores")
    assert (third.returncode, "b.csv, row 2" in third.stderr) == (2, True)


@contextmanager
def webhook(statuses):
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(statuses.pop(0))
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/T0/s3cret", posts
        server.shutdown()


def test_a_webhook_gets_an_alert_until_it_has_taken_it(site, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    rows = traffic(2, 500)
    pq.write_table(rows.set_column(4, "country", pa.array(["<!here>"] * 1000)), "scores/a.parquet")
    monitor = rs.Monitor("m.db", by="country")
    monitor.set_rules("volume >= 900 in every slice")
    with webhook([500, 302, 200]) as (url, posts):
        runs = [
            run(f"scores --webhook {url} --json --metrics-file m.prom --model fraud")
            for _ in "1234"
        ]
    assert [done.returncode for done in runs] == [2, 2, 1, 0]
    assert "s3cret" not in "".join(done.stdout + done.stderr for done in runs)
    assert ["status 500" in runs[0].stderr, len(posts)] == [True, 3]
    assert posts[2]["text"].startswith("fraud: 2024-03-01 00:00 UTC  volume &gt;= 900")
    assert "<" not in posts[2]["text"]
    first, last = (json.loads(runs[i].stdout) for i in (0, 3))
    assert (first["scores"]["n_added"], last["alerts"], last["open"]) == (
        1000,
        [],
        posts[2]["alerts"],
    )
    assert (
        'rocstream_volume{model="fraud",slice="country=<!here>"} 500'
        in (site / "m.prom").read_text()
    )


def test_held_files_rules_and_settings(site):
    rows = traffic(2, 5000, shift=2)
    pq.write_table(rows[:6000], "scores/a.parquet")
    assert run("scores --reference reference.rocstream --no-default-rules").returncode == 0
    pq.write_table(rows[3000:], "scores/b.parquet")
    held = run("scores --require volume>=1 --alter --delay 2h")
    assert (held.returncode, "--on-rewrite" in held.stderr) == (2, True)
    assert "Altered delay, which holds for all windows." in held.stderr
    assert run("scores --on-rewrite add --delay 2h").returncode == 0


def test_what_keep_dropped_is_read_in_again_without_it(site):
    for hour in range(4):
        pq.write_table(traffic(1, 100, first=hour), f"scores/{hour}.parquet")
    for flags, n_windows in ("--keep 1h", 2), ("--keep 2h", 3), ("", 4):
        run(f"scores {flags}")
        assert rs.Monitor("m.db").status().n_windows == n_windows


def test_following_is_scraped_by_prometheus_and_stops_on_sigterm(site, program):
    prometheus, rows = program("prometheus"), traffic(3, 1000)
    flags = "scores --labels labels --id id --follow --every 1s --metrics-port 0"
    with running(COMMAND + flags.split(), stdout=subprocess.PIPE) as follower:
        address = follower.stdout.readline().split()[-1]
        assert address.startswith("127.0.0.1:")
        job = {"job_name": "m", "scrape_interval": "1s", "static_configs": [{"targets": [address]}]}
        (site / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            own = f"127.0.0.1:{probe.getsockname()[1]}"
        server = [prometheus, "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        with running([*server, f"--web.listen-address={own}"], stderr=subprocess.DEVNULL):
            pq.write_table(unlabelled(rows), "scores/a.parquet")
            pq.write_table(rows.select(["id", "label"]), "labels/a.parquet")

            def scraped():
                url = f"http://{own}/api/v1/query?query=rocstream_roc_auc"
                with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
                    return json.load(response)["data"]["result"]

            auc = float(eventually(scraped)[0]["value"][1])
        follower.send_signal(signal.SIGTERM)
        assert follower.wait(60) == 0
    assert auc == rs.evaluate_stream(rows[2000:]).roc_auc()
    assert [path.name for path in site.glob("m.db*")] == ["m.db"]


def test_the_report_leads_with_freshness_and_alerts_and_keeps_text_as_text(site):
    name = "<script>alert(1)</script>"
    rows = pa.concat_tables([traffic(8, 2000, length=DAY), traffic(1, 2000, first=9, length=DAY)])
    monitor = rs.Monitor("m.db", score=name, window="1d", id="id", negative_after="3d")
    monitor.report("empty.html")
    assert "There are no rules yet" in (site / "empty.html").read_text()
    monitor.update(unlabelled(rows).rename_columns({"score": name}))
    monitor.add_labels(positives(rows), value=1)
    monitor.set_reference(rs.load("reference.rocstream"))
    monitor.set_rules("volume >= 5000")
    monitor.report("report.html")
    page = (site / "report.html").read_text()
    parts = ["Newest score", "volume &gt;= 5000", "Scores over time", "Estimated without"]
    assert sorted(parts, key=page.index) == parts
    assert "<script" not in page
    assert (page.count("<svg"), page.count(">immature<")) == (11, 3)
