import pytest

from harness import registry, testing
from proxies.low_fidelity import LowFidelity
from proxies.reduced import Adam
from proxies.rwe import RWE


class TestSpaces(testing.SpaceContract):
    @pytest.fixture(autouse=True, params=list(registry.spaces().targets))
    def _each_space(self, request):
        self.space = registry.spaces().load(request.param)()


class TestProxies(testing.ProxyContract):
    @pytest.fixture(
        autouse=True,
        params=[
            RWE(),
            RWE(batchnorm="calibrated", head="ridge", pooling=2, init="kaiming"),
            LowFidelity(),
            Adam(),
        ],
        ids=["rwe", "rwe-calibrated", "low-fidelity", "reduced"],
    )
    def _each_proxy(self, request):
        self.proxy = request.param
