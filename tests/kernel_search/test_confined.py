import json

import pytest

from tests.kernel_search.cases import PRODUCT, product
from tests.support.linux import no_landlock_or_right_to_mount


@pytest.mark.long
def test_nvcc_works_confined_without_landlock(kernels, autoresearch):
    options = {"preexec_fn": no_landlock_or_right_to_mount}
    if not autoresearch.json("hardware", **options)["sandbox"]:
        pytest.skip("this kernel offers no namespaces")
    (autoresearch.cwd / "kernel.cu").write_text("// in a namespace\n" + product("honest"))  # not in the cache
    done = kernels("check", PRODUCT, "kernel.cu", "--compile-for", 90, "--json", **options)
    assert json.loads(done.stdout)["verdict"] == "compiled"
