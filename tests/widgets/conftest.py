from tests.analyses.conftest import boats, feed, shop

__all__ = ["boats", "feed", "shop"]
