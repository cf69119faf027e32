import pytest
import torch
from hypothesis import settings

import torchpool

HAS_CUDA = torch.cuda.is_available() and bool(torchpool.build_info()["cuda_archs"])
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="needs a GPU and a CUDA build")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=300)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs on a GPU")
    config.addinivalue_line("markers", "integration: tests PyTorch's machinery, not the kernels")
    config.addinivalue_line("markers", "toolchain: builds the kernels again, or emulates them")


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in ("ecosystem", "install"):
            item.add_marker(pytest.mark.integration)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_cuda])])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
