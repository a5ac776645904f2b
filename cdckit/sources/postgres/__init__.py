"""PostgreSQL and YugabyteDB, over the logical replication protocol that they share."""
