import sys

from benchmarks import gpu


def test_the_gpu_benchmark_finds_parity_in_its_small_shape(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu", "--tiny"])
    gpu.main()
    lines = capsys.readouterr().out.splitlines()
    assert float(lines[1].rpartition(" ")[2]) < 1e-4
    assert lines[-1].startswith("Forward and backward")
