"""The files that launch clusters, checked against the code that reads them. Nothing here contacts a cloud."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import validate_parameters

import raypath
from raypath.cli.run import run

ROOT = Path(__file__).parents[2]
CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
NODES = {name: kind["node_config"] for name, kind in CLUSTER["available_node_types"].items()}
RAYJOB = yaml.safe_load((ROOT / "deploy/rayjob.yaml").read_text())
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
SCRIPTS = [ROOT / "deploy/slurm.sh", ROOT / "deploy/raypath-job", *(ROOT / ".ci").iterdir()]


@pytest.fixture(scope="module")
def aws():
    """botocore's descriptions of the services, which are files in its package."""
    return {name: ServiceModel(Loader().load_service_model(name, "service-2")) for name in ("ec2", "s3")}


def statements(name):
    return json.loads((ROOT / f"deploy/aws/{name}-policy.json").read_text())["Statement"]


def parse(command, words):
    """The values that a click command would get. It is not run."""
    return command.make_context(command.name, list(words)).params


def ray_start(line):
    from ray.scripts.scripts import start

    return parse(start, shlex.split(line.partition("ray start")[2]))


def test_ray_takes_the_cluster_file_and_it_overrides_the_open_defaults():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(CLUSTER)
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert config["provider"]["use_internal_ips"] is True
    assert config["provider"]["cache_stopped_nodes"] is False
    assert set(config["available_node_types"]) == {"head", "gpu"}
    workers = config["available_node_types"]["gpu"]
    assert (workers["min_workers"], workers["resources"]["GPU"]) == (0, 1)
    assert NODES["gpu"]["InstanceMarketOptions"]["MarketType"] == "spot"
    assert "InstanceMarketOptions" not in NODES["head"]
    head, worker = (ray_start(config[f"{kind}_start_ray_commands"][-1]) for kind in ("head", "worker"))
    assert head["dashboard_host"] == "127.0.0.1"
    assert head["disable_usage_stats"]
    assert worker["disable_usage_stats"]


def test_the_set_up_commands_are_shell_and_give_jobs_the_tracking_uri(tmp_path):
    commands = [line for key, lines in CLUSTER.items() if key.endswith("_commands") for line in lines]
    subprocess.run(["bash", "-n", "-c", "\n".join(commands)], check=True)
    script = "\n".join([*CLUSTER["setup_commands"][:2] * 2, ". ~/.bashrc", "printenv MLFLOW_TRACKING_URI PATH"])
    done = subprocess.run(["bash", "-c", script], env={"HOME": tmp_path, "PATH": "/usr/bin:/bin"}, capture_output=True)
    assert done.stdout.decode().split() == ["http://REPLACE:5000", f"{tmp_path}/venv/bin:/usr/bin:/bin"]


@pytest.mark.parametrize("name", NODES)
def test_ec2_would_take_each_node_and_it_is_locked_down(name, aws):
    node = dict(NODES[name])
    request = {"SubnetId": node.pop("SubnetIds")[0], "MinCount": 1, "MaxCount": 1} | node  # as Ray sends it
    shape = aws["ec2"].operation_model("RunInstances").input_shape
    validate_parameters(request, shape)
    assert node["InstanceType"] in shape.members["InstanceType"].enum
    assert [disk["Ebs"]["Encrypted"] for disk in node["BlockDeviceMappings"]] == [True]
    assert node["MetadataOptions"] == {"HttpTokens": "required"}
    assert node["SecurityGroupIds"]
    assert node["IamInstanceProfile"]  # or Ray would make a role with all rights to EC2 and S3


def test_the_policies_name_real_actions_and_only_this_clusters_resources(aws):
    not_operations = {"iam:PassRole", "s3:ListBucket"}
    for statement in statements("head") + statements("storage"):
        assert set(statement) <= {"Sid", "Effect", "Action", "Resource", "Condition"}
        for service, action in (action.split(":") for action in set(statement["Action"]) - not_operations):
            assert action in aws[service].operation_names
            assert "*" not in statement["Resource"] or action.startswith("Describe")
        if "ec2:TerminateInstances" in statement["Action"]:
            assert statement["Condition"]["StringEquals"] == {
                "aws:ResourceTag/ray-cluster-name": CLUSTER["cluster_name"]
            }
        if "s3:PutObject" in statement["Action"]:
            assert [resource.partition("/")[2] for resource in statement["Resource"]] == ["results/*"]
    allowed = [resource for statement in statements("head") for resource in statement["Resource"]]
    gpu = NODES["gpu"]
    for name in (gpu["ImageId"], gpu["KeyName"], *gpu["SubnetIds"], *gpu["SecurityGroupIds"], "raypath-worker"):
        assert any(fnmatch(resource, f"arn:aws:*/{name}") for resource in allowed)


def test_rays_autoscaler_takes_the_rayjob_and_raypath_its_entrypoint():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    spec = RAYJOB["spec"]["rayClusterSpec"]
    derived = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": spec})
    kinds = derived["available_node_types"]
    assert kinds[derived["head_node_type"]]["resources"]["CPU"] == 0
    assert (kinds["gpu"]["min_workers"], kinds["gpu"]["resources"]["GPU"]) == (0, 1)
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        (container,) = group["template"]["spec"]["containers"]
        assert container["image"] == f"raypath:{raypath.__version__}"
        assert "MLFLOW_TRACKING_URI" in [variable["name"] for variable in container["env"]]
        flags = (
            f"--{key}" + ("" if value == "true" else f"={value}") for key, value in group["rayStartParams"].items()
        )
        ray_start(f"ray start {' '.join(flags)}")
    program, _, verb, *words = shlex.split(RAYJOB["spec"]["entrypoint"])
    assert program == "raypath-job"
    assert parse(run.commands[verb], words)["out"].startswith("s3://")


def stand_in(folder, name, script):
    """An environment in which the command `name` runs `script`."""
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return os.environ | {"PATH": os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])}


@pytest.mark.parametrize(("status", "expected"), [(0, 0), (1, 1), (2, 2), (3, 0)])
def test_kuberay_takes_a_job_with_slides_to_review_as_complete(status, expected, tmp_path):
    environment = stand_in(tmp_path, "raypath", f'echo "$2"; exit {status}')
    done = subprocess.run([SCRIPTS[1], "run", "a b"], capture_output=True, text=True, env=environment)
    assert done.returncode == expected
    assert done.stdout == "a b\n"
    assert ("need review" in done.stderr) == (status == 3)


def test_on_slurm_each_node_gives_ray_only_the_cpus_of_the_job(tmp_path):
    (command,) = re.findall(r"^start_ray='(.*)'$", SCRIPTS[0].read_text(), re.M)
    environment = stand_in(tmp_path, "ray", 'echo ray "$@"') | {"SLURM_CPUS_ON_NODE": "1"}
    done = subprocess.run(["bash", "-c", command, "ray", "--block"], capture_output=True, text=True, env=environment)
    assert ray_start(done.stdout)["num_cpus"] == 1


def test_the_dockerfile_copies_what_the_package_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = {name for line in re.findall(r"^COPY (.*)", DOCKERFILE, re.M) for name in line.split()[:-1]}
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert copied == {"pyproject.toml", project["project"]["readme"], *packages, "deploy/raypath-job"}
    assert f"FROM python:{project['project']['requires-python'].removeprefix('>=')}-" in DOCKERFILE
    assert re.search(r"^USER [1-9]", DOCKERFILE, re.M)  # Kubernetes can tell only a number from root
    subprocess.run(["sh", "-n", "-c", "\n".join(re.findall(r"^RUN (.*)", DOCKERFILE, re.M))], check=True)


def test_the_slurm_script_starts_ray_with_options_that_it_has_and_refuses_other_commands():
    script = SCRIPTS[0]
    head, worker = (ray_start(f"ray start {one}") for one in re.findall(r'start_ray" ray (.*) &', script.read_text()))
    assert (head["head"], head["include_dashboard"], worker["head"], worker["block"]) == (True, False, False, True)
    done = subprocess.run([script, "demo"], capture_output=True, text=True)
    assert (done.returncode, done.stderr[:6]) == (2, "Usage:")


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs ShellCheck")
def test_shellcheck_passes_the_scripts():
    done = subprocess.run(["shellcheck", "--severity=warning", *SCRIPTS], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
