import subprocess
import sys

HEAD = "from viewsphere.jit import kernel\n"
RUN = "import outer; print(outer.total(), sum(outer.total._compiled.stats.cache_hits.values()))"


def test_a_cached_kernel_follows_edits_to_other_files_and_is_otherwise_reused(tmp_path):
    (tmp_path / "outer.py").write_text(
        f"{HEAD}from inner import value\nfrom terms import TERM\n@kernel\ndef total(): return value() + TERM"
    )

    def run(value, term):
        (tmp_path / "inner.py").write_text(f"{HEAD}@kernel\ndef value(): return {value}")
        (tmp_path / "terms.py").write_text(f"TERM = {term}")
        result, cache_hits = subprocess.check_output([sys.executable, "-B", "-c", RUN], cwd=tmp_path).split()
        return int(result), int(cache_hits)

    assert [run(1, 10), run(1, 10), run(2, 10), run(2, 20)] == [(11, 0), (11, 1), (12, 0), (22, 0)]


def test_a_kernel_is_called_by_python_and_by_kernels_and_tells_whether_it_is_cached(tmp_path):
    (tmp_path / "both.py").write_text(
        f"{HEAD}@kernel\ndef half(x): return x / 2\n@kernel\ndef quarter(x): return half(half(x))"
    )
    script = (
        "from both import *; from viewsphere.jit import any_cached;"
        " print(any_cached('both'), quarter(2.0), half(2.0), any_cached('both'))"
    )
    printed = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == ["False", "0.5", "1.0", "True"]
