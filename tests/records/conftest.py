from tests.agent.conftest import lab, text_cache

__all__ = ["lab", "text_cache"]
