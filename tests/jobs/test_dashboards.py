"""Every panel's query, on a real Prometheus that scrapes real jobs."""

import json
import math
import os
import re
import shutil
import subprocess
import urllib.error
from collections import defaultdict
from pathlib import Path

import pytest
import yaml

from tests.support.services import fetch, prometheus, until
from tests.support.slide_files import texture, write_slide
from tests.support.studies import raypath_command, rows

FOLDER = Path(__file__).parents[2] / "dashboards"
QUERIES = {
    panel["title"]: target["expr"]
    for board in sorted(FOLDER.glob("*.json"))
    for panel in json.loads(board.read_text())["panels"]
    for target in panel["targets"]
}

pytestmark = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus on PATH")


@pytest.fixture(scope="module")
def node(study):
    import ray

    (node,) = ray.nodes()
    return f"127.0.0.1:{node['MetricsExportPort']}"


@pytest.fixture(scope="module")
def query(node, tiles, tmp_path_factory):
    """The project's configuration, with this Ray's token and address. It first scrapes after the jobs have ended."""
    folder = tmp_path_factory.mktemp("prometheus")
    config = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "1s"
    config["scrape_configs"][0]["authorization"]["credentials_file"] = "token"
    config["scrape_configs"][0]["file_sd_configs"][0]["files"] = ["nodes.json"]
    (folder / "token").write_text(os.environ["RAY_AUTH_TOKEN"])
    (folder / "nodes.json").write_text(json.dumps([{"targets": [node]}]))
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    with prometheus(folder / "prometheus.yml", folder) as query:
        yield query


@pytest.fixture(scope="module")
def tiles(study, tmp_path_factory):
    """The tiles of a job that joins the cluster, does two slides, fails on a third and leaves within seconds."""
    import ray

    folder = tmp_path_factory.mktemp("short")
    for name in ("Jones-1", "Jones-2"):
        write_slide(folder / f"{name}.svs", texture(1024, 768), mpp=0.5)
    (folder / "Jones-3.svs").write_bytes(b"no slide")
    address = ray.get_runtime_context().gcs_address
    command = raypath_command("run", "tile", folder, "--out", folder / "out", "--address", address)
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    return sum(int(row["tiles"] or 0) for row in rows(folder / "out/slides.csv"))


def test_a_short_job_keeps_its_last_values_and_shows_no_id(query, tiles):
    def counted():
        jobs = defaultdict(dict)
        for series in query('{stage="Tiling"}'):
            labels = series["metric"]
            name = labels["__name__"], labels.get("things") or labels["status"]
            jobs[labels["WorkerId"]][name] = float(series["value"][1])
        return list(jobs.values())

    expected = {("planned", "slides"): 3, ("done", "slides"): 3, ("slides", "ok"): 2, ("slides", "failed"): 1}
    expected = {(f"ray_raypath_{name}_total", label): value for (name, label), value in expected.items()}
    expected["ray_raypath_items_total", "tiles"] = tiles
    until(lambda: expected in counted())
    assert expected in counted()
    assert tiles > 0
    assert not re.search(r"Jones|P0\d-\d|\"P0\d\"", json.dumps(query('{__name__=~".+"}')))


@pytest.mark.parametrize("title", [title for title in QUERIES if "GPU" not in title])
def test_each_panel_has_data(title, query):
    values = [float(series["value"][1]) for series in until(lambda: query(QUERIES[title]))]
    assert values
    assert all(math.isfinite(value) and value >= 0 for value in values)
    assert max(values) > 0 or "review" in title
    assert max(values) == 1 or "progress" not in title


@pytest.mark.parametrize("title", [title for title in QUERIES if "GPU" in title])
def test_gpu_panels_parse_and_name_what_ray_exports(title, query):
    from ray.dashboard import consts

    reporter = Path(consts.__file__).parent / "modules/reporter/reporter_agent.py"
    assert isinstance(query(QUERIES[title]), list)
    assert all(f'"{name}": Gauge(' in reporter.read_text() for name in re.findall(r"ray_(\w+)", QUERIES[title]))
    assert set(re.search(r"by \((.*?)\)", QUERIES[title])[1].split(", ")) <= set(consts.GPU_TAG_KEYS)


def test_a_scrape_without_the_token_is_refused(node):
    with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
        fetch(f"http://{node}/metrics")
    refusal.value.close()
