import pytest


@pytest.fixture(params=["model", "matcher"])
def either(request):
    return request.getfixturevalue(request.param)
