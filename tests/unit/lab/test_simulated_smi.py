"""The simulated nvidia-smi, run by this machine's sh and awk on a directory that stands for a host."""

import os
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest

from gpuwright.host import examine
from gpuwright.host.system import Result
from gpuwright.lab import CardSpec, HostSpec
from gpuwright.lab.nvidia.cards import STATE, write_cards
from gpuwright.lab.system import DATA, write
from gpuwright.shared.gpu import offer, smi

HOST = HostSpec("gpu1", cards=(CardSpec("Tesla T4", 15360), CardSpec("NVIDIA H100 80GB HBM3", 81559)))


@pytest.fixture
def root(tmp_path):
    write_cards(tmp_path, HOST)
    for node in ("nvidiactl", "nvidia0", "nvidia1"):
        write(tmp_path / "dev" / node, "")
    shutil.copytree(DATA / "nvidia", tmp_path / "usr/lib/nvidia-simulated")
    return tmp_path


def ask(root, *arguments, timeout=10):
    result = subprocess.run(
        ["sh", DATA / "nvidia/nvidia-smi", *arguments],
        env={**os.environ, "NVIDIA_SIMULATED_ROOT": str(root)},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert result.stderr == ""
    return result.returncode, result.stdout


def uuids(root):
    return [line.split("\t")[1] for line in (root / STATE / "cards").read_text().splitlines()]


def test_csv_has_a_header_and_units(root):
    fields = "index,name,memory.total,utilization.gpu,compute_cap,pci.bus_id,mig.mode.current"
    assert ask(root, f"--query-gpu={fields}", "--format=csv") == (
        0,
        "index, name, memory.total [MiB], utilization.gpu [%], compute_cap, pci.bus_id, mig.mode.current\n"
        "0, Tesla T4, 15360 MiB, 0 %, 7.5, 00000000:3B:00.0, [N/A]\n"
        "1, NVIDIA H100 80GB HBM3, 81559 MiB, 0 %, 9.0, 00000000:3C:00.0, Disabled\n",
    )


def test_a_card_is_chosen_by_index_uuid_or_bus(root):
    for name in ("1", uuids(root)[1], "00000000:3C:00.0"):
        answer = ask(root, "-i", name, "--query-gpu=index,memory.free", "--format=csv,noheader,nounits")
        assert answer == (0, "1, 81109\n")


def test_no_process_uses_a_card(root):
    query = "--query-compute-apps=gpu_uuid,pid,process_name,used_memory"
    assert ask(root, query, "--format=csv") == (0, "gpu_uuid, pid, process_name, used_gpu_memory [MiB]\n")
    assert ask(root, query, "--format=csv,noheader,nounits") == (0, "")


def test_processes_are_listed_with_their_card_and_counted_in_its_use(root):
    first, second = uuids(root)
    for pid, name in {7: f"{second}/3000", 8: f"{second}/500", 9: f"{first}/unknown"}.items():
        write(root / f"proc/{pid}/cmdline", f"simulated-cuda/{name}/sleep\0" + "9\0")
    write(root / "proc/10/cmdline", "sleep\0" + "9\0")
    assert ask(root, "--query-compute-apps=gpu_uuid,pid,used_memory", "--format=csv,noheader") == (
        0,
        f"{first}, 9, [N/A]\n{second}, 7, 3000 MiB\n{second}, 8, 500 MiB\n",
    )
    memory = ask(root, "--query-gpu=memory.used,memory.free", "--format=csv,noheader,nounits")
    assert memory == (0, "0, 14910\n3500, 77609\n")
    assert "|    1   N/A  N/A         7      C   use-card" + " " * 37 + "3000MiB |" in ask(root)[1]


def test_the_table_is_aligned(root):
    code, output = ask(root)
    assert code == 0
    assert {len(line) for line in output.splitlines()[1:] if line.strip()} == {91}
    assert "|   1  NVIDIA H100 80GB HBM3          On  |   00000000:3C:00.0 Off |" in output
    assert "0MiB /  81559MiB" in output


def test_visible_cards_count_from_zero_and_keep_their_minor_number(root):
    (root / "dev/nvidia0").unlink()
    assert ask(root, "-L") == (0, f"GPU 0: NVIDIA H100 80GB HBM3 (UUID: {uuids(root)[1]})\n")
    (card,) = ElementTree.fromstring(ask(root, "-q", "-x")[1]).findall("gpu")
    assert (card.findtext("uuid"), card.findtext("minor_number")) == (uuids(root)[1], "1")


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["--query-gpu=colour", "--format=csv"], 2, 'Field "colour" is not a valid field to query.'),
        (["--query-compute-apps=index", "--format=csv"], 2, 'Field "index" is not a valid field'),
        (["--query-gpu=index"], 2, '"--format=" switch is missing'),
        (["--colour"], 2, "not recognized"),
        (["-i", "2"], 6, "No devices were found"),
    ],
)
def test_bad_arguments(root, arguments, code, text):
    answer = ask(root, *arguments)
    assert answer[0] == code
    assert text in answer[1]


@pytest.mark.parametrize(
    ("kind", "code", "fault", "cards"),
    [
        ("", 0, None, 2),
        ("no-driver", 9, smi.Fault.NO_DRIVER, 0),
        ("no-library", 12, smi.Fault.NO_LIBRARY, 0),
        ("lost-card", 15, smi.Fault.LOST_CARD, 1),
        ("mismatch", 18, smi.Fault.MISMATCH, 0),
    ],
)
def test_faults_read_as_the_real_ones_do(root, kind, code, fault, cards):
    write(root / STATE / "fault", f"{kind}\n")
    answer = ask(root, *smi.QUERY[1:])
    reading = smi.parse(*answer)
    assert (answer[0], reading.fault, len(reading.cards)) == (code, fault, cards)


def test_a_hang_gives_no_answer(root):
    write(root / STATE / "fault", "hang\n")
    with pytest.raises(subprocess.TimeoutExpired):
        ask(root, "-L", timeout=0.3)


def reading(root):
    return smi.parse(*ask(root, *smi.QUERY[1:]))


def test_a_t4_has_a_reserve_that_costs_it_a_unit(root):
    card = reading(root).cards[0]
    assert (card.memory_mib // 1024, offer.units(card, 1024)) == (15, 14)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["-mig", "1"], "mig"), (["-c", "EXCLUSIVE_PROCESS"], "compute_mode"), ([], "needs_reset")],
)
def test_the_fix_that_doctor_gives_repairs_the_card(root, arguments, cause):
    if arguments:
        assert ask(root, "-i", "1", *arguments)[0] == 0
    else:
        write(root / STATE / "fault", "needs-reset\n")
    sound, obstacle = (offer.obstacle(card, 1024) for card in reading(root).cards)
    assert (sound, obstacle.cause) == (None, cause)
    assert ask(root, *obstacle.fix.split("`")[1].split()[1:])[0] == 0
    assert [offer.obstacle(card, 1024) for card in reading(root).cards] == [None, None]


def test_a_driver_before_510_has_no_field_for_the_reserve(root):
    program = root / "usr/lib/nvidia-simulated/smi.awk"
    program.write_text(program.read_text().replace("550.163.01", "470.256.02"))
    assert ask(root, *smi.QUERY[1:])[0] == smi.UNKNOWN_FIELD
    assert offer.units(smi.parse(*ask(root, *smi.OLDER_QUERIES[0][1:])).cards[0], 1024) == 14


def test_examine_finds_the_cards_without_persistence_mode(root, monkeypatch):
    ask(root, "-i", "1", "-pm", "0")
    monkeypatch.setattr(examine, "run", lambda argv, timeout: Result(*ask(root, *argv[1:]), ""))
    assert examine.without_persistence(10) == [1]
