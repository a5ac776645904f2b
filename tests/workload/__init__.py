"""Seeded random schemas, transactions and DDL, run on a real server while noting what SELECT returns."""
