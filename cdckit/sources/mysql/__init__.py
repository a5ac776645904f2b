"""The MySQL and MariaDB dialect: DDL, types, character sets and constant values."""
