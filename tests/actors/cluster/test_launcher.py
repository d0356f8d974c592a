"""cluster.yaml, as far as it can be checked without a cloud. None of its commands is run."""

import json
import re
import shlex
import subprocess
from importlib.metadata import distribution

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.actors.cluster.namespace import ROOT

TEXT = (ROOT / "cluster.yaml").read_text()
CONFIG = YAML(typ="safe").load(TEXT)
COMMANDS = [each for key in CONFIG if key.endswith("_commands") for each in CONFIG[key]]


def test_it_fits_rays_own_schema():
    schema = json.loads(
        distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text()
    )
    jsonschema.validate(CONFIG, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(CONFIG | {"max_wokers": 2}, schema)
    kinds = CONFIG["available_node_types"]
    assert CONFIG["head_node_type"] in kinds
    assert sum(each.get("min_workers", 0) for each in kinds.values()) <= CONFIG["max_workers"]


def test_its_commands_are_well_formed():
    for command in COMMANDS:
        subprocess.run(["bash", "-n"], input=command, text=True, check=True)


def test_it_serves_an_app_that_exists_with_options_that_exist():
    from typer.main import get_command

    from swarmlog.cli.commands.serve import commands

    words = shlex.split(shlex.split(CONFIG["head_start_ray_commands"][-1])[-1])
    given = words[words.index("serve") + 1 :]
    options = get_command(commands).make_context("serve", given).params
    file, name = options["app"].split(":")
    source = (ROOT / CONFIG["file_mounts"]["~/app"] / file).read_text()
    assert re.search(rf"^{name} = ", source, re.MULTILINE)


def test_it_holds_no_secret_and_copies_none_by_accident():
    assert not re.search(r"://|(KEY|TOKEN|PASSWORD|STORE)\s*[=:]", TEXT)
    assert {"**/.env", "**/.swarmlog", "**/.git"} <= set(CONFIG["rsync_exclude"])


def test_every_node_names_its_image_and_only_the_head_has_rights():
    head, worker = (each["node_config"] for each in CONFIG["available_node_types"].values())
    assert "/ubuntu/server/24.04/" in head["ImageId"] == worker["ImageId"]
    assert "IamInstanceProfile" in head and "IamInstanceProfile" not in worker


def test_the_heads_rights_reach_only_this_clusters_instances():
    statements = json.loads((ROOT / "cluster-policy.json").read_text())["Statement"]
    for each in statements:
        assert all(re.fullmatch(r"(ec2|ssm):\w+", action) for action in each["Action"])
        if each["Resource"] == "*":
            assert all(action.startswith("ec2:Describe") for action in each["Action"])
    wanted = {
        key.rpartition(":")[2]: value
        for each in statements
        if "instance/" in each["Resource"]
        for key, value in each["Condition"]["StringEquals"].items()
    }
    assert wanted == {
        "RequestTag/ray-cluster-name": CONFIG["cluster_name"],
        "ResourceTag/ray-cluster-name": CONFIG["cluster_name"],
        "InstanceType": CONFIG["available_node_types"]["worker"]["node_config"]["InstanceType"],
        "CreateAction": "RunInstances",
    }
