"""The store and its tables, as users call them."""

from cdckit.api.checking import doctor
from cdckit.api.following import Following
from cdckit.api.setting_up import setup
from cdckit.api.store import Store, open
from cdckit.api.table import Table
from cdckit.model.summary import Summary
from cdckit.query.result import Result

__all__ = ["Following", "Result", "Store", "Summary", "Table", "doctor", "open", "setup"]
