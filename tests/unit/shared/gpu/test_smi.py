import pytest

from gpuwright.shared.gpu.smi import Card, Fault, parse

GOOD = "0, GPU-aa, Card A, 49152, 580.65.06, 00000000:3B:00.0"


def test_each_card_keeps_its_own_size():
    reading = parse(0, f"{GOOD}\r\n\n1, GPU-bb, Card B, rev. 2, 16384, 580.65.06, 00000000:86:00.0\n")
    assert reading.cards == (
        Card(0, "GPU-aa", "Card A", 49152, "580.65.06", "00000000:3B:00.0"),
        Card(1, "GPU-bb", "Card B, rev. 2", 16384, "580.65.06", "00000000:86:00.0"),
    )
    assert (reading.fault, reading.problem) == (None, "")


@pytest.mark.parametrize("memory", ["[N/A]", "[Insufficient Permissions]", "[Not Supported]", "N/A"])
def test_memory_that_is_no_number_is_unknown(memory):
    reading = parse(0, GOOD.replace("49152", memory))
    assert ([card.memory_mib for card in reading.cards], reading.fault) == ([None], None)


def test_a_warning_beside_good_rows_is_no_fault():
    reading = parse(0, f"{GOOD}\nWARNING: infoROM is corrupted at gpu 0000:3B:00.0")
    assert (len(reading.cards), reading.fault) == (1, None)


@pytest.mark.parametrize(
    ("code", "output", "fault"),
    [
        (127, "nvidia-smi: No such file or directory", Fault.NOT_INSTALLED),
        (9, "It could not talk to the driver.\n\n", Fault.NO_DRIVER),
        (12, "No libnvidia-ml.so.\nMend the path.", Fault.NO_LIBRARY),
        (18, "", Fault.MISMATCH),
        (255, "Failed to initialize NVML: Driver/library version mismatch", Fault.MISMATCH),
        (6, "No devices were found", Fault.NO_CARD),
        (0, "", Fault.NO_CARD),
        (124, "", Fault.HANGS),
        (255, "Failed to initialize NVML: Unknown Error", Fault.OTHER),
        (0, "something else entirely", Fault.OTHER),
    ],
)
def test_faults_are_told_apart(code, output, fault):
    reading = parse(code, output)
    assert (reading.cards, reading.fault) == ((), fault)
    assert reading.problem.startswith(fault)
    assert " ".join(output.split()) in reading.problem


@pytest.mark.parametrize(
    ("code", "line"),
    [
        (15, "It fell off the bus."),
        (255, "Unable to determine the device handle for GPU1: 0000:86:00.0: Unknown Error"),
        (0, "Unable to determine the device handle for GPU1: 0000:86:00.0: Unknown Error"),
        (0, "A long warning. " * 40 + "GPU is lost"),
        (0, "1, [Unknown Error], [Unknown Error], [Unknown Error], 580.65.06, 00000000:86:00.0"),
        (0, "1, GPU-bb, Card B, [GPU is lost], 580.65.06, 00000000:86:00.0"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_lost_card_never_reads_as_a_smaller_healthy_host(code, line):
    reading = parse(code, f"{GOOD}\n{line}")
    assert ([card.uuid for card in reading.cards], reading.fault) == (["GPU-aa"], Fault.LOST_CARD)
    assert len(reading.evidence) <= 400
