import json
import random
import subprocess
import sys
from collections import Counter

import pytest

from gpuwright.controller.simulation.replay import replay, sample_size
from gpuwright.controller.simulation.trace import Node, Pod, read_nodes, read_pods
from gpuwright.shared.errors import InputError
from gpuwright.shared.gpu.policy import Policy
from gpuwright.shared.gpu.sizes import Size
from tests.manual import ROOT

NODES = "sn,cpu_milli,memory_mib,gpu,model\na,8000,4096,2,T4\nb,8000,4096,1,V100\n"
HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
PODS = (
    HEADER
    + "p,100,64,1,600,A10|V100\nq,100,64,1,400,\nplain,100,64,0,0,\nwide,1,1,2,1000,\nfat,9000,1,1,1,\n"
)


def generated(seed, count=30):
    rng = random.Random(seed)
    nodes = [Node(f"n{i}", rng.choice([32, 64]), 256, rng.choice([2, 4])) for i in range(count)]
    kinds = [Size(units, rng.randint(1, 8), rng.randint(4, 32)) for units in (0, 150, 250, 400, 600, 750)]
    kinds = [*kinds * 4, Size(0, 4, 16, whole=True), Size(0, 8, 32, 2, whole=True), Size(300, 4, 16, 2)]
    return nodes, [Pod(f"p{i}", rng.choice(kinds)) for i in range(count * 11)]


@pytest.fixture
def run(tmp_path):
    (tmp_path / "n.csv").write_text(NODES)
    (tmp_path / "p.csv").write_text(PODS)

    def runner(*arguments):
        command = [sys.executable, *arguments, "--nodes=n.csv", "--pods=p.csv"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return runner


@pytest.mark.parametrize("sample", [False, True])
def test_nothing_is_overbooked_and_no_later_pod_moves_an_earlier_one(sample):
    nodes, pods = generated(1, 110)
    placed = replay(nodes, pods, Policy(), sample=sample)
    early = replay(nodes, pods[:200], Policy(), sample=sample)
    assert early == placed[:200]
    taken = Counter()
    for one in placed:
        size = one.pod.size
        assert len(set(one.cards)) == size.cards * size.on_gpu
        taken.update({(one.node, card): size.units or 1000 for card in one.cards})
        taken.update({(one.node, "cpu"): size.cpu, (one.node, "memory"): size.memory})
    for node in nodes:
        assert all(taken[node.name, card] <= (1000 if card < node.cards else 0) for card in range(5))
        assert taken[node.name, "cpu"] <= node.cpu
        assert taken[node.name, "memory"] <= node.memory


@pytest.mark.parametrize("seed", range(3))
def test_pack_allocates_more_than_spread(seed):
    pack, spread = (
        sum(one.units for one in replay(*generated(seed), Policy(name))) for name in ("pack", "spread")
    )
    assert pack > spread


def test_sampling_walks_round_the_nodes():
    assert [sample_size(count) for count in (99, 150, 1000, 5000, 9000)] == [99, 100, 420, 500, 450]
    nodes, pods = [Node(str(i), 8, 8, 1) for i in range(200)], [Pod("p", Size(500))] * 2
    assert [int(one.node) // 100 for one in replay(nodes, pods, Policy(), sample=True)] == [0, 1]
    assert len({one.node for one in replay(nodes, pods, Policy())}) == 1


@pytest.mark.parametrize(
    "data",
    [
        NODES.replace("\n", "\r\n").encode("utf-8-sig"),
        NODES.replace(",", "\t").encode("utf-16"),
        NODES.replace(",", " ; ").replace("\n", "\n\n;;\n").encode(),
        ("Nos n\u0153uds\n" + NODES.replace("cpu_milli", '"CPU milli"').replace("8000", "8000.0")).encode(
            "cp1252"
        ),
    ],
    ids=["bom", "unicode text", "semicolons", "title"],
)
def test_files_are_read_as_people_save_them(tmp_path, data):
    (tmp_path / "n.csv").write_bytes(data)
    assert read_nodes(tmp_path / "n.csv") == [
        Node("a", 8000, 4096, 2, "T4"),
        Node("b", 8000, 4096, 1, "V100"),
    ]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_nodes, "", "line 1: there is no column sn"),
        (read_nodes, NODES.replace("gpu", "cards"), "line 1: there is no column gpu"),
        (read_nodes, NODES + "\na,1,1,1", "line 5: the node a is listed twice"),
        (read_nodes, NODES + "c,8.000,1,1", "line 4: cpu_milli is '8.000'"),
        (read_nodes, NODES + "c,8,000,1,1,T4", "line 4: 6 values for 5 columns"),
        (read_nodes, NODES + "c,1", "line 4: gpu is empty"),
        (read_nodes, NODES.replace("T4", '"T4'), "line 2: a quotation mark is not closed"),
        (read_nodes, NODES + "Total,16000,8192,3,", "line 4: 'Total' looks like a row of sums"),
        (read_pods, HEADER, "line 1: there is no row"),
        (read_pods, HEADER + "p,1,-1,1,1", "line 2: memory_mib is '-1'"),
        (read_pods, HEADER + "p,1,1,1,1001", "line 2: gpu_milli is 1001"),
        (read_pods, HEADER + "p,1,1,0,500", "line 2: num_gpu is 0 but"),
    ],
)
def test_a_bad_file_is_refused_by_line_and_cause(tmp_path, read, text, message):
    (tmp_path / "f.csv").write_text(text)
    with pytest.raises(InputError, match=f"f.csv {message}"):
        read(tmp_path / "f.csv")


def test_the_command_reports_and_writes_the_placements(run, tmp_path):
    result = json.loads(run("-m", "gpuwright", "simulate", "--json", "--placements=out.csv").stdout)
    assert [result[key] for key in ("pods", "placed", "multi_card", "allocated_percent")] == [5, 4, 1, 100.0]
    assert (tmp_path / "out.csv").read_text() == "pod,node,card\np,b,0\nq,b,0\nplain,a,\nwide,a,0\nwide,a,1\n"


def test_the_benchmark_takes_real_card_sizes(run):
    sizes = ("--card=T4=14", "--card=V100=31")
    assert "allocated" in run(ROOT / "benchmarks/packing.py", "--seeds=1", *sizes).stdout
    assert "missing for the model 'V100'" in run(ROOT / "benchmarks/packing.py", sizes[0]).stderr


def test_the_command_never_overwrites_an_input(run, tmp_path):
    assert run("-m", "gpuwright", "simulate", "--placements=./p.csv").returncode == 2
    assert (tmp_path / "p.csv").read_text() == PODS


def test_the_benchmark_reports_each_rule(run):
    lines = run(ROOT / "benchmarks/packing.py", "--seeds=1").stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["pack", "pack-sampled", "gpushare"]


def pod_with_cpu(tmp_path, cpu):
    (tmp_path / "f.csv").write_text(f"name;cpu_milli;memory_mib;gpu_milli\np;{cpu};1;0\n")
    return read_pods(tmp_path / "f.csv")


@pytest.mark.parametrize("cpu", ["2.0000E+04", "2,00E+04", "2e4", "20000.0"])
def test_numbers_as_a_spreadsheet_saves_them(tmp_path, cpu):
    assert pod_with_cpu(tmp_path, cpu) == [Pod("p", Size(0, 20000, 1))]


@pytest.mark.parametrize("cpu", ["2.5E+00", "1E+999", "1E-3", "-2E+04", "20.000"])
def test_a_fraction_or_a_doubtful_number_is_refused(tmp_path, cpu):
    with pytest.raises(InputError, match="line 2: cpu_milli"):
        pod_with_cpu(tmp_path, cpu)


def test_a_file_past_a_limit_is_refused_with_the_limit(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(InputError, match="larger than 32 MiB"):
        read_pods(tmp_path / "huge.csv")
    (tmp_path / "long.csv").write_text(PODS + "\n" * 500_000)
    with pytest.raises(InputError, match="more than 500,000 lines"):
        read_pods(tmp_path / "long.csv")
