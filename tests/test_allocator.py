import platform
import subprocess
import sys

import pytest

SCRIPT = """
import psutil
from recoeval.allocator import release_free_memory, retain_free_memory

def measure_growth_after_free():
    initial_bytes = psutil.Process().memory_info().rss
    len(b"x" * 2**26)
    return round((psutil.Process().memory_info().rss - initial_bytes) / 2**26)

retain_free_memory()
print(measure_growth_after_free(), measure_growth_after_free())
release_free_memory()
print(measure_growth_after_free())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is configured")
def test_freed_block_is_reused_until_memory_is_released():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == ["1", "0", "0"]
