import pytest

from infersweep.core.point import gpu_type_of, hardware_of

GPUS = {
    "h200": ("h200", "H200", "h200-dgxc-slurm", "cluster:h200-dgxc", "h200_0", "NVIDIA H200", "dgx-h200", "8xH200"),
    "b200": ("b200-trt", "b200-nv_1", "NVIDIA B200"),
    "gb200": ("gb200-nvl72", "NVIDIA GB200"),
    "gh200": ("NVIDIA GH200 480GB",),
    "h100": ("NVIDIA H100 80GB HBM3", "h100-pcie"),
    "a100": ("NVIDIA A100-SXM4-80GB",),
    "l40s": ("NVIDIA L40S",),
    "mi300x": ("mi300x-amds", "AMD Instinct MI300X OAM", "MI-300X"),
    "rtx4090": ("rtx-4090", "rtx4090-desk_0", "RTX_4090", "NVIDIA GeForce RTX 4090"),
    "rtx5090": ("rtx-5090",),
    "rtx4070tisuper": ("NVIDIA GeForce RTX 4070 Ti SUPER", "rtx-4070-ti-super"),
    "rtx6000pro": ("rtx6000pro-lat", "NVIDIA RTX PRO 6000 Blackwell Server Edition"),
    "rtx6000ada": ("NVIDIA RTX 6000 Ada Generation",),
    "rx7900xtx": ("Radeon RX 7900 XTX",),
}


@pytest.mark.parametrize(("gpu", "names"), GPUS.items())
def test_labels_cells_and_drivers_name_one_gpu_alike(gpu, names):
    assert {gpu_type_of(name) for name in names} == {hardware_of(name) for name in names} == {gpu}


@pytest.mark.parametrize(
    ("name", "hardware"),
    [("local_0", "local"), ("cluster:cpu", "cpu"), ("lab-2", "lab"), ("gaudi-2", "gaudi2"), ("tpu-v5e", "tpuv5e")],
)
def test_another_label_names_no_known_gpu(name, hardware):
    assert (gpu_type_of(name), hardware_of(name)) == (None, hardware)
