from tests.loop.conftest import model

__all__ = ["model"]
