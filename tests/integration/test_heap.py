"""Which allocator the tasks' process uses."""

import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import os
import lakehouse.cli.main
from lakehouse.cli.heap import share_one_heap

share_one_heap()
import pyarrow
print(pyarrow.default_memory_pool().backend_name, os.environ.get("ARROW_DEFAULT_MEMORY_POOL"))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other C libraries keep Arrow's own allocator.")
@pytest.mark.parametrize(("chosen", "expected"), [(None, "system None"), ("mimalloc", "mimalloc mimalloc")])
def test_arrow_shares_the_heap_unless_the_user_chose_and_no_child_inherits_that(chosen, expected):
    environment = {name: value for name, value in os.environ.items() if name != "ARROW_DEFAULT_MEMORY_POOL"}
    environment |= {"ARROW_DEFAULT_MEMORY_POOL": chosen} if chosen else {}
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True).strip() == expected
