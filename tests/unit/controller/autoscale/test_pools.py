import shutil
import subprocess
import sys

import pytest

from gpuwright.controller.autoscale import unit
from gpuwright.controller.autoscale.providers import Command, provider_of
from gpuwright.controller.config.inventory.model import Target
from gpuwright.controller.config.settings import Settings
from gpuwright.shared.errors import GpuwrightError, InputError
from tests.unit.controller.autoscale.builders import pools, target


def read(name, value):
    return getattr(Settings.from_variables("gpu1", {f"gpuwright_{name}": value}), name)


@pytest.mark.parametrize(
    ("name", "value", "meant"),
    [
        ("pool_cards", "15109MiB", (15109,)),
        ("pool_cards", " 2 x 14 GiB, 23028\u00a0mib ", (14336, 14336, 23028)),
        ("pool_cards", ["14Gi", "22.5 GiB"], (14336, 23040)),
        ("pool_cards", "['14GiB', '14GiB']", (14336, 14336)),
        ("pool_memory", "60GiB", 61440),
        ("pool_labels", "workload_type = gpushare, cgpu=true", {"workload_type": "gpushare", "cgpu": "true"}),
        ("pool_labels", {"cgpu": True, "example.com/rack": 7}, {"cgpu": "true", "example.com/rack": "7"}),
        ("pool_start_command", "power 'rack 1' {host}", ("power", "rack 1", "{host}")),
        ("pool_start_command", ["power", 7, '{"a": "{id}"}'], ("power", "7", '{"a": "{id}"}')),
        ("pool_machine_id", 1234, "1234"),
    ],
)
def test_settings_as_people_write_them(name, value, meant):
    assert read(name, value) == meant


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("pool_cards", 14, "in MiB or GiB"),
        ("pool_cards", "16GB", "in MiB or GiB"),
        ("pool_cards", "15,109 MiB", "in MiB or GiB"),
        ("pool_cards", "999x14GiB", "at most 64 cards"),
        ("pool_labels", "gpushare", "KEY=VALUE"),
        ("pool_labels", {"a": "b c"}, "is not one"),
        ("pool_labels", {"gpushare": "false"}, "set by gpuwright"),
        ("pool_start_command", ["power", True], "in quotes"),
        ("pool_start_command", "power {hostname}", "no placeholder {hostname}"),
        ("pool_start_command", "power on {host} && sleep 5", "no shell"),
    ],
)
def test_settings_that_are_refused(name, value, said):
    with pytest.raises(InputError, match=f"gpu1: gpuwright_{name}: .*{said}"):
        read(name, value)


@pytest.mark.parametrize(
    ("hosts", "said"),
    [
        ([target("a", pool=None)], "has no pool"),
        ([target("a", pool_cards=[])], "needs gpuwright_pool_cards"),
        ([target("a", pool_stop_command="off {id}")], "needs gpuwright_pool_machine_id"),
        ([target(name, pool_stop_command="off a") for name in "ab"], "would be the same call"),
        ([target("a", pool_max=1), target("b")], "pool_max differs between a and b"),
        ([target("a", pool_min=2)], "minimum of 2, but at most 1"),
        ([Target("a", True, True, target("a").settings)], "is a control plane"),
    ],
)
def test_pools_that_are_refused(hosts, said):
    with pytest.raises(InputError, match=said):
        pools(*hosts)


def test_a_name_reaches_the_command_as_one_argument(tmp_path):
    odd = "rack 1; $(id) {host}"
    provider_of(target("a", pool_machine_id=odd, pool_start_command=["touch", f"{tmp_path}/{{id}}"])).start()
    assert [path.name for path in tmp_path.iterdir()] == [odd]


def test_a_missing_program_is_named_before_it_is_needed():
    with pytest.raises(InputError, match="needs no-such-switch"):
        provider_of(target("a", pool_stop_command="no-such-switch {host}"))


def test_a_failed_command_is_quoted_without_the_environments_secrets(monkeypatch):
    monkeypatch.setenv("IPMI_PASSWORD", "correct horse")
    with pytest.raises(GpuwrightError, match=r"sh ended with status 3: denied for <hidden>$"):
        Command(["sh", "-c", 'echo "denied for $IPMI_PASSWORD"; exit 3'], []).start()


def test_a_command_that_hangs_is_ended():
    with pytest.raises(GpuwrightError, match="sleep did not end"):
        Command(["sleep", "60"], [], seconds=0.01).start()


def test_the_unit_keeps_a_path_as_text_and_systemd_accepts_it(tmp_path):
    text = unit.text(['--inventory=/srv/100% "my" $HOME/hosts.ini'])
    assert (
        f'{sys.executable} -P -m gpuwright autoscale "--inventory=/srv/100%% \\"my\\" $$HOME/hosts.ini"\n'
        in text
    )
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    (tmp_path / "gpuwright-autoscale.service").write_text(text)
    checked = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", tmp_path / "gpuwright-autoscale.service"],
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0
    assert "gpuwright-autoscale" not in checked.stderr
