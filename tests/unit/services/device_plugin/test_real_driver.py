"""The shapes of driver 580's answers on an H100, with a made-up UUID."""

import asyncio

from gpuwright.services.common import discovery
from gpuwright.services.node_agent.readings import CardReading, Process, take_sample
from gpuwright.shared.gpu import smi

UUID = "GPU-3c1d7e90-52ab-6c1b-0d7e-91f04b6a28de"


def test_the_list_of_cards():
    reading = smi.parse(0, f"0, {UUID}, NVIDIA H100 80GB HBM3, 81559, 580.178.04, 00000000:00:06.0\n")
    assert (reading.fault, reading.cards[0].memory_mib) == (None, 81559)


def test_a_card_uses_a_little_more_than_its_processes():
    async def run(_, query, __):
        return 0, f"{UUID}, 630, 612\n" if "compute-apps" in query else f"{UUID}, 0, 81559, 621\n"

    assert asyncio.run(take_sample(run, [])).cards == (
        CardReading(UUID, 0, 81559, 621, (Process(630, 612),)),
    )


def test_the_minor_number_in_proc(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "_DRIVER_CARDS", tmp_path)
    (tmp_path / "0000:00:06.0").mkdir()
    (tmp_path / "0000:00:06.0/information").write_text(
        f"Model: \t\t NVIDIA H100 80GB HBM3\nGPU UUID: \t {UUID}\nBus Location: \t 0000:00:06.0\n"
        "Device Minor: \t 0\nGPU Excluded:\t No\n"
    )
    assert discovery._minors_from_proc() == {UUID: 0}


def test_the_minor_number_in_the_xml_report():
    report = (
        '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">\n<nvidia_smi_log>\n'
        '\t<gpu id="00000000:00:06.0">\n\t\t<mig_devices>\n\t\t\tNone\n\t\t</mig_devices>\n'
        f"\t\t<uuid>{UUID}</uuid>\n\t\t<minor_number>0</minor_number>\n\t</gpu>\n</nvidia_smi_log>\n"
    )
    assert discovery._minors_from_xml(report) == {UUID: 0}
